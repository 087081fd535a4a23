package main

import (
	"strings"
	"testing"

	"github.com/onceguard/onceguard/internal/testbed"
)

func TestRedeliveriesPostNothing(t *testing.T) {
	db := testbed.StartPostgres(t)
	var acks strings.Builder
	for _, queue := range []string{
		`{"id":"m1","account":"a","cents":500}`,
		`{"cents":500, "id":"m1","account":"a"}` + "\r\n" + `{"id":"m1","account":"a","cents":900}` + "\n" + `{"id":"m2","account":"a","cents":1}`,
	} {
		testbed.Must(t, consume(t.Context(), db.URL(), strings.NewReader(queue), &acks))
	}
	var cents int
	testbed.Must(t, db.Pool.QueryRow(t.Context(), "SELECT sum(cents) FROM ledger").Scan(&cents))
	const want = "ack: entry 1\nack: a duplicate of entry 1\nreject: the id belongs to another message\nack: entry 2\n"
	if acks.String() != want || cents != 501 {
		t.Errorf("the ledger holds %d after\n%s", cents, &acks)
	}
}
