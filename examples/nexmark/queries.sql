-- What each topology of proxy.toml computes, for DuckDB.

CREATE VIEW valid AS
SELECT a.*, b.bidder AS bid_bidder, b.price AS bid_price, b.ts AS bid_ts
FROM auctions a JOIN bids b ON b.auction = a.id AND b.ts BETWEEN a.ts AND a.expires;

CREATE VIEW winning AS
SELECT * FROM valid QUALIFY row_number() OVER (PARTITION BY id ORDER BY bid_price DESC, bid_ts) = 1;

-- The last events only close the windows before them. Their own stay open.
CREATE VIEW closed_bids AS FROM bids WHERE ts < (SELECT max(ts) - INTERVAL 1 MINUTE FROM bids);

CREATE VIEW q0 AS FROM bids;

CREATE VIEW q1 AS SELECT auction, bidder, price * 0.908 AS euros, ts FROM bids;

CREATE VIEW q2 AS SELECT auction, price FROM bids WHERE auction % 123 = 0;

CREATE VIEW q3 AS
SELECT a.id, p.name AS seller_name, p.city AS seller_city, p.state AS seller_state
FROM auctions a JOIN people p ON p.id = a.seller
WHERE a.category = 10 AND p.state IN ('OR', 'ID', 'CA');

CREATE VIEW q4 AS SELECT category, avg(bid_price) AS average FROM winning GROUP BY ALL;

CREATE VIEW q5 AS
SELECT auction, time_bucket(INTERVAL 2 SECOND, ts) + to_seconds(2 * hop) AS window_end, count(*) AS n
FROM closed_bids, range(1, 6) hops(hop)
GROUP BY auction, window_end
QUALIFY n = max(n) OVER (PARTITION BY window_end);

CREATE VIEW q6 AS
SELECT seller, avg(bid_price) AS average
FROM (FROM winning QUALIFY row_number() OVER (PARTITION BY seller ORDER BY expires DESC, id) <= 10)
GROUP BY ALL;

CREATE VIEW q7 AS
SELECT auction, bidder, price, ts FROM closed_bids
QUALIFY price = max(price) OVER (PARTITION BY time_bucket(INTERVAL 10 SECOND, ts));

CREATE VIEW q8 AS
SELECT DISTINCT p.id, p.name, time_bucket(INTERVAL 10 SECOND, p.ts) AS window_start
FROM people p JOIN auctions a
ON a.seller = p.id AND time_bucket(INTERVAL 10 SECOND, a.ts) = time_bucket(INTERVAL 10 SECOND, p.ts)
WHERE p.ts < (SELECT max(ts) - INTERVAL 1 MINUTE FROM people);

CREATE VIEW q9 AS SELECT id, item, seller, bid_bidder, bid_price, bid_ts FROM winning;

CREATE VIEW q11 AS
WITH gaps AS (
    SELECT bidder, ts, ts - lag(ts) OVER (PARTITION BY bidder ORDER BY ts) AS gap FROM closed_bids
), numbered AS (
    SELECT *, count(*) FILTER (gap > INTERVAL 10 SECOND) OVER (PARTITION BY bidder ORDER BY ts) AS session FROM gaps
)
SELECT bidder, min(ts) AS window_start, max(ts) + INTERVAL 10 SECOND AS window_end, count(*) AS n
FROM numbered GROUP BY bidder, session;

CREATE VIEW q13 AS SELECT auction, bidder, price, ts, text FROM bids JOIN labels ON labels.key = auction % 100;

CREATE VIEW q14 AS
SELECT auction, bidder, price * 0.908 AS euros, ts,
    CASE WHEN hour(ts) BETWEEN 8 AND 18 THEN 'day' WHEN hour(ts) <= 6 OR hour(ts) >= 20 THEN 'night' ELSE 'other' END AS part,
    len(regexp_extract_all(extra, 'c')) AS letters
FROM bids WHERE euros > 1000000 AND euros < 50000000;

CREATE VIEW q15 AS
SELECT strftime(ts, '%Y-%m-%d') AS day,
    count(*) AS bids,
    count(*) FILTER (WHERE price < 10000) AS low_bids,
    count(*) FILTER (WHERE price BETWEEN 10000 AND 999999) AS middle_bids,
    count(*) FILTER (WHERE price >= 1000000) AS high_bids,
    count(DISTINCT bidder) AS bidders,
    count(DISTINCT bidder) FILTER (WHERE price < 10000) AS low_bidders,
    count(DISTINCT bidder) FILTER (WHERE price BETWEEN 10000 AND 999999) AS middle_bidders,
    count(DISTINCT bidder) FILTER (WHERE price >= 1000000) AS high_bidders,
    count(DISTINCT auction) AS auctions,
    count(DISTINCT auction) FILTER (WHERE price < 10000) AS low_auctions,
    count(DISTINCT auction) FILTER (WHERE price BETWEEN 10000 AND 999999) AS middle_auctions,
    count(DISTINCT auction) FILTER (WHERE price >= 1000000) AS high_auctions
FROM bids GROUP BY ALL;

CREATE VIEW q16 AS
SELECT channel, strftime(ts, '%Y-%m-%d') AS day, strftime(max(ts), '%H:%M') AS minute,
    count(*) AS bids,
    count(*) FILTER (WHERE price < 10000) AS low_bids,
    count(*) FILTER (WHERE price BETWEEN 10000 AND 999999) AS middle_bids,
    count(*) FILTER (WHERE price >= 1000000) AS high_bids,
    count(DISTINCT bidder) AS bidders,
    count(DISTINCT bidder) FILTER (WHERE price < 10000) AS low_bidders,
    count(DISTINCT bidder) FILTER (WHERE price BETWEEN 10000 AND 999999) AS middle_bidders,
    count(DISTINCT bidder) FILTER (WHERE price >= 1000000) AS high_bidders,
    count(DISTINCT auction) AS auctions,
    count(DISTINCT auction) FILTER (WHERE price < 10000) AS low_auctions,
    count(DISTINCT auction) FILTER (WHERE price BETWEEN 10000 AND 999999) AS middle_auctions,
    count(DISTINCT auction) FILTER (WHERE price >= 1000000) AS high_auctions
FROM bids GROUP BY ALL;

CREATE VIEW q17 AS
SELECT auction, strftime(ts, '%Y-%m-%d') AS day,
    count(*) AS bids,
    count(*) FILTER (WHERE price < 10000) AS low_bids,
    count(*) FILTER (WHERE price BETWEEN 10000 AND 999999) AS middle_bids,
    count(*) FILTER (WHERE price >= 1000000) AS high_bids,
    min(price) AS lowest,
    max(price) AS highest,
    avg(price) AS average,
    sum(price) AS total
FROM bids GROUP BY ALL;

CREATE VIEW q18 AS FROM bids QUALIFY row_number() OVER (PARTITION BY bidder, auction ORDER BY ts DESC) = 1;

CREATE VIEW q19 AS
SELECT *, row_number() OVER (PARTITION BY auction ORDER BY price DESC, ts) AS rank FROM bids QUALIFY rank <= 10;

CREATE VIEW q20 AS
SELECT auction, bidder, price, b.ts, item AS auction_item, seller AS auction_seller, expires AS auction_expires
FROM bids b JOIN auctions a ON a.id = b.auction WHERE category = 10;

CREATE VIEW q21 AS
SELECT auction, bidder, price, channel,
    CASE lower(channel) WHEN 'app' THEN '0' WHEN 'search' THEN '1' WHEN 'social' THEN '2'
    ELSE regexp_extract(url, '[?&]channel_id=([^&]*)', 1) END AS channel_id
FROM bids WHERE channel_id <> '';

CREATE VIEW q22 AS
SELECT auction, bidder, price, channel, split(url, '/')[4] AS dir1, split(url, '/')[5] AS dir2, split(url, '/')[6] AS dir3
FROM bids;
