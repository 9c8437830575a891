-- Like counts and plain counters, as far as they have been flushed.
CREATE TABLE counts (
    kind  ENUM('likes', 'counter') NOT NULL,
    name  VARBINARY(128) NOT NULL,
    count BIGINT NOT NULL,
    PRIMARY KEY (kind, name)
) ENGINE = InnoDB;

-- An unlike keeps its row, so that an older like that is flushed later can't win.
CREATE TABLE likes (
    item     VARBINARY(128) NOT NULL,
    user     VARBINARY(128) NOT NULL,
    liked    BOOLEAN NOT NULL,
    -- Microseconds since 1970. The higher stamp stands.
    stamp_us BIGINT NOT NULL,
    PRIMARY KEY (item, user)
) ENGINE = InnoDB;

-- The idempotency keys of recent increments.
CREATE TABLE counter_receipts (
    -- A hash of the counter's name and the key.
    id            BINARY(16) NOT NULL PRIMARY KEY,
    delta         BIGINT NOT NULL,
    created_at_ms BIGINT NOT NULL,
    INDEX by_age (created_at_ms)
) ENGINE = InnoDB;

-- Which journal entries of each run of an instance are in the tables above. Kept for good, since
-- Redis may come back with a snapshot of any age.
CREATE TABLE counter_writers (
    id            VARBINARY(32) NOT NULL PRIMARY KEY,
    -- JSON: for each shard, the ranges [from, until) of sequence numbers.
    applied       MEDIUMBLOB NOT NULL,
    updated_at_ms BIGINT NOT NULL,
    INDEX by_age (updated_at_ms)
) ENGINE = InnoDB;

-- One row. Each flush locks it and adds one, so flushes take turns and have an order.
CREATE TABLE counter_flushes (
    id      TINYINT NOT NULL PRIMARY KEY,
    version BIGINT NOT NULL
) ENGINE = InnoDB;

INSERT INTO counter_flushes VALUES (1, 0);
