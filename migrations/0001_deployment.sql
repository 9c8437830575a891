-- One row. Its random id is part of every Redis key, so deployments can share a Redis.
CREATE TABLE deployment (
    id CHAR(32) CHARACTER SET ascii NOT NULL PRIMARY KEY
) ENGINE = InnoDB;

INSERT INTO deployment VALUES (REPLACE(UUID(), '-', ''));
