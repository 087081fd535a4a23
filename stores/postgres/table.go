package pgstore

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/onceguard/onceguard/core/driver"
)

// A batch is one transaction. Its inserts go in the order of their keys, so
// batches cannot deadlock, and its updates skip a row that is locked, so a
// stalled owner holds up no other key. LATERAL keeps each to the primary key.
const (
	// NOT EXISTS keeps a replay from waiting on the row's lock.
	insertSQL = `INSERT INTO {table} (id, stamp, data, expires_at)
		SELECT w.id, w.stamp, w.data, clock_timestamp() + w.ttl * interval '1 microsecond'
		FROM unnest($1::bytea[], $2::bigint[], $3::bytea[], $4::bigint[]) AS w (id, stamp, data, ttl)
		WHERE NOT EXISTS (SELECT FROM {table} t WHERE t.id = w.id OFFSET 0)
		ON CONFLICT (id) DO NOTHING`
	updateSQL = `UPDATE {table} t
		SET stamp = w.stamp, data = w.data, expires_at = clock_timestamp() + w.ttl * interval '1 microsecond'
		FROM unnest($1::bytea[], $2::bigint[], $3::bytea[], $4::bigint[], $5::bigint[], $6::bool[]) AS w (id, stamp, data, ttl, old, guess),
			LATERAL (SELECT id FROM {table} WHERE id = w.id AND stamp = w.old FOR UPDATE SKIP LOCKED) held
		WHERE t.id = held.id AND t.id = ANY ($1::bytea[]) AND t.stamp = w.old AND (NOT w.guess OR t.expires_at > clock_timestamp())`
	reserveSQL = `UPDATE {table} SET stamp = $2::bigint WHERE id = (
		SELECT id FROM {table} WHERE id = $1::bytea AND stamp & 1 = 1 FOR UPDATE SKIP LOCKED)`
	// A row that has the new stamp shows that its swap won.
	selectSQL = `SELECT t.stamp, t.expires_at, clock_timestamp(),
			CASE WHEN (t.stamp <> w.stamp OR t.stamp & 1 = 0) AND (w.whole OR octet_length(t.data) <= $4::int) THEN t.data END
		FROM unnest($1::bytea[], $2::bigint[], $3::bool[]) WITH ORDINALITY AS w (id, stamp, whole, n)
		LEFT JOIN LATERAL (SELECT * FROM {table} WHERE id = w.id OFFSET 0) t ON true
		ORDER BY w.n`
)

// table is one of the two tables, which have the same shape.
type table struct{ name, insert, update, reserve, read string }

func newTable(name string) *table {
	t := &table{name: name}
	t.insert, t.update, t.reserve, t.read = t.sql(insertSQL), t.sql(updateSQL), t.sql(reserveSQL), t.sql(selectSQL)
	return t
}

type batchSender interface {
	SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults
}

// columns holds swaps as the arrays that the statements take.
type columns struct {
	ids, data          [][]byte
	stamps, ttls, olds []int64
	guesses, wholes    []bool
}

func (c *columns) ask(swap *driver.Swap) {
	c.ids, c.stamps, c.wholes = append(c.ids, swap.Key[:]), append(c.stamps, int64(swap.New)), append(c.wholes, swap.Whole)
}

func (c *columns) write(swap *driver.Swap) {
	c.ask(swap)
	c.data, c.ttls = append(c.data, []byte(swap.Data)), append(c.ttls, swap.TTL.Microseconds())
	c.olds, c.guesses = append(c.olds, int64(swap.Old)), append(c.guesses, swap.Guess)
}

func (t *table) swap(ctx context.Context, db batchSender, swaps []driver.Swap) error {
	sorted := make([]*driver.Swap, len(swaps))
	for i := range swaps {
		sorted[i] = &swaps[i]
	}
	slices.SortFunc(sorted, func(a, b *driver.Swap) int { return bytes.Compare(a.Key[:], b.Key[:]) })
	var inserts, updates, all columns
	for _, swap := range sorted {
		switch all.ask(swap); {
		case swap.New == 0 || swap.Reserve:
		case swap.Old == 0:
			inserts.write(swap)
		default:
			updates.write(swap)
		}
	}
	var batch pgx.Batch
	if c := inserts; len(c.ids) > 0 {
		batch.Queue(t.insert, c.ids, c.stamps, c.data, c.ttls)
	}
	if c := updates; len(c.ids) > 0 {
		batch.Queue(t.update, c.ids, c.stamps, c.data, c.ttls, c.olds, c.guesses)
	}
	for _, swap := range sorted {
		if swap.Reserve {
			batch.Queue(t.reserve, swap.Key[:], int64(swap.New))
		}
	}
	batch.Queue(t.read, all.ids, all.stamps, all.wholes, driver.LargeRow).Query(func(rows pgx.Rows) error {
		for i := 0; rows.Next(); i++ {
			if err := scan(rows, sorted[i]); err != nil {
				return err
			}
		}
		return rows.Err()
	})
	// Nothing above counts until this has seen the commit.
	return db.SendBatch(ctx, &batch).Close()
}

func scan(rows pgx.Rows, swap *driver.Swap) error {
	var (
		stamp   *int64
		expires *time.Time
		now     time.Time
		data    []byte
	)
	if err := rows.Scan(&stamp, &expires, &now, &data); err != nil {
		return err
	}
	swap.Won, swap.Found = false, driver.Row{Now: now.UnixNano()}
	if stamp != nil {
		swap.Won = uint64(*stamp) == swap.New && !swap.Reserve
		swap.Found = driver.Row{Stamp: uint64(*stamp), Data: string(data), Large: data == nil, Left: expires.Sub(now), Now: now.UnixNano()}
	}
	return nil
}

// isolating returns a swap function in which a row that the server refuses
// fails alone. The refusal rolled its batch back, so each swap can be sent again.
func (t *table) isolating(db batchSender) driver.SwapFunc {
	return func(ctx context.Context, swaps []driver.Swap) error {
		if err := t.swap(ctx, db, swaps); refusal(err) == "" {
			return err
		}
		for i := range swaps {
			err := t.swap(ctx, db, swaps[i:i+1])
			for strings.HasPrefix(refusal(err), classRollback) {
				err = t.swap(ctx, db, swaps[i:i+1])
			}
			if refusal(err) == codeDiskFull {
				err = driver.ErrFull
			}
			swaps[i].Won, swaps[i].Err = swaps[i].Won && err == nil, err
		}
		return nil
	}
}

const (
	codeDiskFull  = "53100"
	classRollback = "40" // a race under an isolation level above READ COMMITTED
)

// refusal returns the code of an error that certainly rolled its transaction
// back. A connection that the server or a pooler ended may have committed.
func refusal(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.SeverityUnlocalized == "ERROR" && !strings.HasPrefix(pgErr.Code, "08") {
		return pgErr.Code
	}
	return ""
}
