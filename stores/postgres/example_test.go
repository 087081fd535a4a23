package pgstore_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/onceguard/onceguard/core/idempotency"
	pgstore "github.com/onceguard/onceguard/stores/postgres"
)

func ExampleDoTx() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, "postgres://localhost/payments")
	if err != nil {
		log.Fatal(err)
	}
	store, err := pgstore.New(ctx, pool, nil)
	if err != nil {
		log.Fatal(err)
	}
	guard, err := idempotency.New(idempotency.Config{Store: store})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	call := idempotency.Call{Op: "post", Key: "message-1"}
	entry, replayed, err := pgstore.DoTx(ctx, guard, call, func(ctx context.Context, tx pgx.Tx) (entry int64, err error) {
		err = tx.QueryRow(ctx, "INSERT INTO ledger (cents) VALUES (500) RETURNING entry").Scan(&entry)
		return entry, err
	})
	fmt.Println(entry, replayed, err)
}

// Mount the handler behind an adapter whose options have Transactional set.
func ExampleTx() {
	http.HandleFunc("POST /charge", func(w http.ResponseWriter, r *http.Request) {
		tx, err := pgstore.Tx(r.Context())
		if err == nil {
			_, err = tx.Exec(r.Context(), "INSERT INTO ledger (cents) VALUES (500)")
		}
		if err != nil {
			http.Error(w, "try again", http.StatusInternalServerError) // rolls back
			return
		}
		w.WriteHeader(http.StatusCreated) // commits, and only then is sent
	})
}

func ExampleSchema() {
	schema, err := pgstore.Schema(&pgstore.Options{Prefix: "billing_"})
	first, _, _ := strings.Cut(schema, " (")
	fmt.Println(first, err)
	// Output: CREATE TABLE IF NOT EXISTS billing_keys <nil>
}
