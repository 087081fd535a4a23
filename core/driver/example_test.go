package driver_test

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/onceguard/onceguard/core/driver"
)

type row struct {
	data    string
	expires time.Time
}

type Store struct {
	mu   sync.Mutex
	rows map[driver.Key]row
}

func (s *Store) Apply(_ context.Context, step driver.Step) (driver.Record, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	stored := s.rows[step.Key]
	record, write, err := step.Apply(stored.data, time.Until(stored.expires))
	if write.Data != "" {
		s.rows[step.Key] = row{write.Data, time.Now().Add(write.TTL)}
	}
	return record, err
}

// A store that can lock a key leaves every rule to the step.
func Example() {
	store := &Store{rows: map[driver.Key]row{}}
	for _, token := range []uint64{1, 2} {
		record, _ := store.Apply(context.Background(), driver.Step{Op: driver.Claim, Token: token, Lease: time.Minute, TTL: time.Hour})
		fmt.Println("the owner is", record.Token)
	}
	// Output:
	// the owner is 1
	// the owner is 1
}
