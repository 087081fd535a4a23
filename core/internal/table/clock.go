package table

import "time"

// Clock returns a reader of Unix nanoseconds that never runs backwards. It
// reads only the monotonic clock, which costs half as much as time.Now.
func Clock() func() int64 {
	start := time.Now()
	base := start.UnixNano()
	return func() int64 { return base + int64(time.Since(start)) }
}
