-- The first two are named like Stockade's public tables, so that one statement checks either.
CREATE TABLE products (
    id VARCHAR(128) PRIMARY KEY, name VARCHAR(128) NOT NULL, version BIGINT NOT NULL DEFAULT 1
);
CREATE TABLE stock_levels (sku VARCHAR(128) PRIMARY KEY, on_hand BIGINT NOT NULL);
CREATE TABLE orders (id VARCHAR(128) PRIMARY KEY, sku VARCHAR(128) NOT NULL);
CREATE TABLE like_counts (item VARCHAR(128) PRIMARY KEY, count BIGINT NOT NULL);
