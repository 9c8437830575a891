-- Public: it may be read and written in SQL, and only id and name have no default.
CREATE TABLE products (
    id          VARCHAR(128) COLLATE utf8mb4_bin NOT NULL PRIMARY KEY,
    name        VARCHAR(1000) NOT NULL,
    description MEDIUMTEXT,
    price_minor BIGINT NOT NULL DEFAULT 0,
    -- XXX is ISO 4217 for "no currency".
    currency    CHAR(3) NOT NULL DEFAULT 'XXX',
    skus        MEDIUMTEXT,
    attributes  MEDIUMTEXT,
    version     BIGINT NOT NULL DEFAULT 1,
    updated_at  TIMESTAMP(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3) ON UPDATE CURRENT_TIMESTAMP(3),
    -- The collation ignores trailing spaces, and Redis doesn't.
    CONSTRAINT id_is_not_padded CHECK (LENGTH(id) = LENGTH(TRIM(id))),
    CONSTRAINT skus_is_a_json_array CHECK (JSON_VALID(skus) AND JSON_TYPE(skus) = 'ARRAY'),
    CONSTRAINT attributes_is_a_json_object CHECK (JSON_VALID(attributes) AND JSON_TYPE(attributes) = 'OBJECT')
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- An invalidation that is owed. It commits with its write, and goes after the delayed delete.
CREATE TABLE product_outbox (
    id      BINARY(16) NOT NULL PRIMARY KEY,
    -- NULL stands for every product.
    product VARBINARY(512)
) ENGINE = InnoDB;
