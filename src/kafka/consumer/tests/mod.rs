mod delivery;
mod fetcher;
