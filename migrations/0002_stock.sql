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
    PRIMARY KEY (sku, location),
    CONSTRAINT on_hand_in_range CHECK (on_hand BETWEEN 0 AND 9007199254740991)
) ENGINE = InnoDB;

-- Append-only. A row holds all that one transaction did to one level, and the balance it left.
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

-- No secondary index: a sale costs what its index entries cost.
CREATE TABLE reservations (
    id            VARBINARY(128) NOT NULL PRIMARY KEY,
    status        ENUM('held', 'confirmed', 'fulfilled', 'released', 'cancelled', 'expired') NOT NULL,
    -- JSON: [[sku, location, quantity], ...]
    cart          MEDIUMBLOB NOT NULL,
    user          VARBINARY(128),
    -- A hash of the request, to tell a retry from a reused key. NULL for an id barred by a release.
    fingerprint   BIGINT,
    created_at_ms BIGINT NOT NULL,
    expires_at_ms BIGINT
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
    created_at_ms BIGINT NOT NULL
) ENGINE = InnoDB;

-- A row for each recent transaction, which answers "did it commit?" when its reply is lost.
CREATE TABLE ledger_commits (
    -- A UUID, version 7.
    id      BINARY(16) NOT NULL PRIMARY KEY,
    -- FALSE: the transaction hadn't committed when we asked, and this row now keeps it from doing so.
    applied BOOLEAN NOT NULL
) ENGINE = InnoDB;
