mod origins;
