package web

import (
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/onceguard/onceguard/core/ratelimit"
)

// Headers chooses how answers describe the rate limit.
type Headers uint8

// The choices for [RateLimitOptions.Headers].
const (
	LegacyHeaders Headers = iota // X-RateLimit-Limit, -Remaining and -Reset
	IETFHeaders                  // RateLimit-Policy and RateLimit, as in the IETF's draft 10
	NoHeaders
)

// In canonical form.
const (
	headerLimit     = "X-Ratelimit-Limit"
	headerRemaining = "X-Ratelimit-Remaining"
	headerReset     = "X-Ratelimit-Reset"
	headerPolicy    = "Ratelimit-Policy"
	headerQuota     = "Ratelimit"
)

var legacyHeaders = [...]string{headerLimit, headerRemaining, headerReset}

// quota holds the values of legacyHeaders and their digits in one allocation.
type quota struct {
	values [3]string
	digits [40]byte
}

func (q *quota) fill(d *ratelimit.Decision) {
	digits := q.digits[:0]
	for i, n := range [...]int64{int64(d.Limit), int64(d.Remaining), d.ResetAt.Add(time.Second - 1).Unix()} {
		start := len(digits)
		digits = strconv.AppendInt(digits, n, 10)
		q.values[i] = borrow(digits[start:])
	}
}

// tighter reports whether d should replace what an outer limiter has shown as remaining.
func tighter(d *ratelimit.Decision, shown string) bool {
	if shown == "" || !d.Allowed {
		return true
	}
	remaining, err := strconv.Atoi(shown)
	return err != nil || d.Remaining < remaining
}

// ietfFields are list items, so each of several limiters adds its own.
func ietfFields(name string, d *ratelimit.Decision) [2]field {
	name = url.PathEscape(name) // which leaves nothing that a quoted string cannot hold
	return [...]field{
		{headerPolicy, fmt.Sprintf(`"%s";q=%d;w=%d`, name, d.Limit, seconds(d.Window))},
		{headerQuota, fmt.Sprintf(`"%s";r=%d;t=%d`, name, d.Remaining, seconds(max(d.ResetAfter, d.RetryAfter)))},
	}
}
