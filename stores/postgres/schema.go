package pgstore

import (
	"context"
	"errors"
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
	return newTable(options.Prefix+keysTable).sql(createSQL) + newTable(options.Prefix+windowsTable).sql(createSQL), nil
}

const (
	keysTable    = "keys"
	windowsTable = "windows"
)

func (t *table) sql(template string) string { return strings.ReplaceAll(template, "{table}", t.name) }

// openTable creates a table unless it exists. The result names its schema, since
// a run may change the search path of its transaction.
func openTable(ctx context.Context, pool *pgxpool.Pool, name string) (*table, error) {
	var schema string
	err := pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		find := func() error {
			return tx.QueryRow(ctx, "SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = to_regclass($1::text)", name).Scan(&schema)
		}
		if err := find(); !errors.Is(err, pgx.ErrNoRows) {
			return err
		}
		// IF NOT EXISTS alone fails when two instances start together.
		if _, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock(hashtext('onceguard'));"+newTable(name).sql(createSQL)); err != nil {
			return err
		}
		return find()
	})
	return newTable(schema + "." + name), err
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
