package driver

import (
	"context"
	"math/rand/v2"
	"time"
)

// LargeRow is the size above which a row travels alone.
const LargeRow = 32 << 10

// Swap is one conditional write of a row, or a read if New is 0. Every write
// gives the row a new stamp, and lands only if the row still has the old one.
type Swap struct {
	Key Key
	// Old is the stamp that the row must have. 0 means that there must be no
	// row, not even an expired one.
	Old uint64
	// Guess says that Old was not read from the row, so unless Old is 0 the
	// write must also fail if the row is gone or has expired. A store that
	// cannot tell whether a guess landed may leave Won false.
	Guess bool
	// Reserve asks to set the row's stamp to New if it is odd, to change
	// nothing else, and then to read the row. Old is ignored, and Won stays
	// false. Only [Counts] asks for it.
	Reserve bool
	// Whole asks for Found.Data even if it is longer than [LargeRow].
	Whole bool
	New   uint64
	Write

	// The store sets one of these.
	Won   bool  // the write landed
	Found Row   // the row that is there instead
	Err   error // a failure of this row alone
}

// Row is a row as a store found it. A missing row has only Now.
type Row struct {
	Stamp  uint64
	Data   string
	Large  bool          // Data was left out
	Unread bool          // a guess lost, and the row was not read
	Left   time.Duration // until it expires
	Now    int64         // the store's clock in Unix nanoseconds; only [Counts] needs it
}

// SwapFunc carries out swaps, each atomically, and fills in their answers.
// Several may name one key. A write may lose to a lock rather than wait for it.
type SwapFunc func(ctx context.Context, swaps []Swap) error

// newStamp is odd. Even stamps are reservations, and 0 is no row.
func newStamp() uint64 { return rand.Uint64() | 1 }
