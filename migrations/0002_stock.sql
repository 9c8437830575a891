-- Identifiers are binary: text collations ignore case or trailing spaces, and Redis doesn't.
-- Times are milliseconds since 1970, by MySQL's clock.

-- Public. Anyone may write on_hand; the other columns are Stockade's.
CREATE TABLE stock_levels (
    sku            VARBINARY(128) NOT NULL,
    location       VARBINARY(128) NOT NULL DEFAULT 'default',
    on_hand        BIGINT NOT NULL,
    held           BIGINT NOT NULL DEFAULT 0,
    confirmed      BIGINT NOT NULL DEFAULT 0,
    -- What the history adds up to. It differs from on_hand from a change in SQL until that is booked.
    booked_on_hand BIGINT NOT NULL DEFAULT 0,
    -- The number of the level's last movement.
    last_seq       BIGINT NOT NULL DEFAULT 0,
    -- That of the last one that changed on_hand.
    on_hand_seq    BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (sku, location),
    CONSTRAINT on_hand_in_range CHECK (on_hand BETWEEN 0 AND 9007199254740991)
) ENGINE = InnoDB;

-- A SKU's rules, for all its locations.
CREATE TABLE sale_rules (
    sku              VARBINARY(128) NOT NULL PRIMARY KEY,
    limit_per_user   BIGINT,
    -- When the SKU last went from having no limit to having one. Purchases count from then.
    limited_since_ms BIGINT NOT NULL,
    starts_at_ms     BIGINT,
    ends_at_ms       BIGINT,
    backorder        BIGINT NOT NULL
) ENGINE = InnoDB;

-- What counts against a user's limits. Never locked: a write fails unless it adds one to version.
CREATE TABLE buyers (
    user     VARBINARY(128) NOT NULL PRIMARY KEY,
    version  BIGINT NOT NULL,
    -- JSON: [{"held": units held as a shopper, "taken": {sku: [limited since, units], ...}},
    --        [[created at, id] of up to 16 reservations, which user_reservations then leaves out]]
    standing MEDIUMBLOB NOT NULL
) ENGINE = InnoDB;

-- Append-only, but for retention, which folds the oldest rows into an opening balance.
-- A row holds all that one transaction did to one level, and the balance it left.
CREATE TABLE stock_history (
    sku       VARBINARY(128) NOT NULL,
    location  VARBINARY(128) NOT NULL,
    last_seq  BIGINT NOT NULL,
    at_ms     BIGINT NOT NULL,
    on_hand   BIGINT NOT NULL,
    held      BIGINT NOT NULL,
    confirmed BIGINT NOT NULL,
    -- JSON: [[kind, on_hand delta, held delta, confirmed delta, reservation id or reason], ...]
    movements MEDIUMBLOB NOT NULL,
    PRIMARY KEY (sku, location, last_seq),
    CONSTRAINT level_has_history FOREIGN KEY (sku, location) REFERENCES stock_levels (sku, location)
) ENGINE = InnoDB;

-- No secondary index, and few columns: a sale costs its index entries, and the values parsed.
CREATE TABLE reservations (
    id      VARBINARY(128) NOT NULL PRIMARY KEY,
    status  ENUM('held', 'confirmed', 'fulfilled', 'released', 'cancelled', 'expired') NOT NULL,
    -- JSON: [lines, fingerprint, created at, {user, until, changed, ...} if any].
    -- A line is [sku, location, quantity, {fulfilled, cancelled, returned, ...} if any].
    -- The fingerprint tells a retry from a reused key, and is null for an id barred by a release.
    details MEDIUMBLOB NOT NULL
) ENGINE = InnoDB;

-- The index of reservations by user. As a table of its own, it costs those without one nothing.
CREATE TABLE user_reservations (
    user          VARBINARY(128) NOT NULL,
    created_at_ms BIGINT NOT NULL,
    id            VARBINARY(128) NOT NULL,
    PRIMARY KEY (user, created_at_ms, id)
) ENGINE = InnoDB;

-- The index of holds by deadline: one row for those that a transaction made due together.
CREATE TABLE hold_deadlines (
    due_at_ms    BIGINT NOT NULL,
    commit_id    BINARY(16) NOT NULL,
    -- JSON: [reservation id, ...]
    reservations MEDIUMBLOB NOT NULL,
    PRIMARY KEY (due_at_ms, commit_id)
) ENGINE = InnoDB;

-- Idempotency keys of every call but a reservation, whose key is its id.
CREATE TABLE stock_receipts (
    -- A hash of the path and the key.
    id            BINARY(16) NOT NULL PRIMARY KEY,
    fingerprint   BIGINT NOT NULL,
    -- JSON: for a batch call, what became of each entry.
    results       MEDIUMBLOB NOT NULL,
    created_at_ms BIGINT NOT NULL,
    INDEX by_age (created_at_ms)
) ENGINE = InnoDB;

-- A row for each transaction. It answers "did it commit?" when the reply is lost, it is the
-- transaction's place in the feed of events, and it tells retention what has grown old.
CREATE TABLE ledger_commits (
    -- Taken under the transaction's locks, so it is higher than that of any that it builds on.
    serial   BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    id       BINARY(16) NOT NULL UNIQUE,
    at_ms    BIGINT NOT NULL,
    events   BIGINT NOT NULL,
    -- JSON: [[[sku, location, last seq, movements], ...],
    --        [[kind, status, deadline, [[reservation, user if any], ...]], ...]]
    -- NULL: the transaction hadn't committed when we asked, and this row now keeps it from doing so.
    changes  MEDIUMBLOB
) ENGINE = InnoDB;

-- A serial up to which no commit is still to come, and the last that has been pruned.
CREATE TABLE feed_marks (
    mark   ENUM('whole', 'pruned') NOT NULL PRIMARY KEY,
    serial BIGINT NOT NULL
) ENGINE = InnoDB;

INSERT INTO feed_marks VALUES ('whole', 0), ('pruned', 0);
