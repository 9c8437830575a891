# Stockade with its stores. The three secrets have no defaults; see docs/operations.md.
name: stockade

services:
  stockade:
    build: .
    environment:
      STOCKADE_DATABASE_URL: mysql://stockade:${MYSQL_PASSWORD:?set it in .env}@mysql:3306/stockade
      STOCKADE_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379
      STOCKADE_API_KEYS: ${STOCKADE_API_KEYS:?set it in .env}
      STOCKADE_TOKEN_SECRET: ${STOCKADE_TOKEN_SECRET:-}
      STOCKADE_CORS_ORIGINS: ${STOCKADE_CORS_ORIGINS:-}
      STOCKADE_PUBLIC_READS: ${STOCKADE_PUBLIC_READS:-false}
    ports:
      - 127.0.0.1:8080:8080
    depends_on:
      mysql:
        condition: service_healthy
      redis:
        condition: service_healthy
    restart: unless-stopped
    stop_grace_period: 30s

  mysql:
    image: mysql:8.4
    command:
      - --log-bin=binlog
      - --binlog-expire-logs-seconds=259200
      - --innodb-buffer-pool-size=1G
    environment:
      MYSQL_RANDOM_ROOT_PASSWORD: "yes"
      MYSQL_DATABASE: stockade
      MYSQL_USER: stockade
      MYSQL_PASSWORD: ${MYSQL_PASSWORD:?set it in .env}
    volumes:
      - mysql:/var/lib/mysql
    configs:
      - source: grants
        target: /docker-entrypoint-initdb.d/grants.sql
    healthcheck:
      # Over TCP, which the server that only sets the files up doesn't listen on.
      test: MYSQL_PWD="$$MYSQL_PASSWORD" mysql -h 127.0.0.1 -u stockade -e 'DO 1' stockade
      interval: 3s
      retries: 40
    restart: unless-stopped

  redis:
    image: redis:8
    command:
      - --requirepass
      - ${REDIS_PASSWORD:?set it in .env}
      - --maxmemory-policy
      - noeviction
      - --appendonly
      - "yes"
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    volumes:
      - redis:/data
    healthcheck:
      test: redis-cli ping | grep -q PONG
      interval: 3s
      retries: 20
    restart: unless-stopped

configs:
  grants:
    content: GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO 'stockade'@'%';

volumes:
  mysql:
  redis:
