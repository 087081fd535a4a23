package pgstore

import (
	"context"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const createSQL = `CREATE TABLE IF NOT EXISTS {table} (
    id         bytea PRIMARY KEY,
    stamp      bigint NOT NULL,
    data       bytea NOT NULL,
    expires_at timestamptz NOT NULL
);
CREATE INDEX IF NOT EXISTS {table}_expires_at ON {table} (expires_at);
`

// Schema returns the SQL that creates the store's tables, for a migration tool.
// Once they exist, [New] needs no right to create anything.
func Schema(opts *Options) (string, error) {
	options, err := opts.complete()
	if err != nil {
		return "", err
	}
	keys, windows := newTables(options.Prefix)
	return keys.sql(createSQL) + windows.sql(createSQL), nil
}

func newTables(prefix string) (keys, windows *table) {
	return newTable(prefix + "keys"), newTable(prefix + "windows")
}

func (t *table) sql(template string) string { return strings.ReplaceAll(template, "{table}", t.name) }

func createTables(ctx context.Context, pool *pgxpool.Pool, tables ...*table) error {
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		for _, t := range tables {
			var exists bool
			if err := tx.QueryRow(ctx, "SELECT to_regclass($1::text) IS NOT NULL", t.name).Scan(&exists); err != nil {
				return err
			}
			if exists {
				continue
			}
			// IF NOT EXISTS alone fails when two instances start together.
			if _, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock(hashtext('onceguard'));"+t.sql(createSQL)); err != nil {
				return err
			}
		}
		return nil
	})
}

const (
	sweepRows = 1000
	sweepSQL  = `DELETE FROM {table} WHERE id = ANY (ARRAY(
		SELECT id FROM {table} WHERE expires_at <= now() LIMIT $1::int FOR UPDATE SKIP LOCKED))`
)

// sweep deletes expired rows in short transactions that wait for no lock. One
// that fails is left to the next round, since no answer depends on it.
func sweep(ctx context.Context, pool *pgxpool.Pool, every time.Duration, tables ...*table) {
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		for _, t := range tables {
			for more := true; more; {
				bounded, cancel := context.WithTimeout(ctx, time.Minute)
				tag, err := pool.Exec(bounded, t.sql(sweepSQL), sweepRows)
				cancel()
				more = err == nil && tag.RowsAffected() == sweepRows
			}
		}
	}
}
