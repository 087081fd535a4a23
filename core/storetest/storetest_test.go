package storetest

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/onceguard/onceguard/core/driver"
	"github.com/onceguard/onceguard/core/idempotency"
	"github.com/onceguard/onceguard/core/ratelimit"
)

// mapStore is the plainest store there can be, with switches that break it.
type mapStore struct {
	notAtomic, noTokenCheck, losesFingerprint, neverExpires, chargesRefusals bool

	mu   sync.Mutex
	rows map[driver.Key]row
}

type row struct {
	data    string
	expires time.Time
}

func (s *mapStore) update(key driver.Key, change func(data string, left time.Duration) driver.Write) {
	s.mu.Lock()
	defer s.mu.Unlock()
	stored := s.rows[key]
	left := time.Until(stored.expires)
	if s.neverExpires && stored.data != "" {
		left = time.Hour
	}
	w := change(stored.data, left)
	if w.Data == "" {
		return
	}
	if s.notAtomic {
		s.mu.Unlock()
		time.Sleep(100 * time.Microsecond)
		s.mu.Lock()
	}
	if s.rows == nil {
		s.rows = map[driver.Key]row{}
	}
	s.rows[key] = row{w.Data, time.Now().Add(w.TTL)}
}

func (s *mapStore) Apply(_ context.Context, step driver.Step) (r driver.Record, err error) {
	s.update(step.Key, func(data string, left time.Duration) (w driver.Write) {
		if s.noTokenCheck && step.Op != driver.Claim {
			held, _, _ := new(driver.Step).Apply(data, left)
			step.Token = held.Token
		}
		r, w, err = step.Apply(data, left)
		return w
	})
	if s.losesFingerprint && r.State == driver.Finished {
		r.Fingerprint = step.Fingerprint
	}
	return r, err
}

func (s *mapStore) Count(_ context.Context, hit driver.Hit) (v driver.Verdict, err error) {
	s.update(hit.StoreKey(), func(data string, _ time.Duration) driver.Write {
		var ws driver.Windows
		ws, err = driver.DecodeWindows(data)
		v, _ = ws.Apply(&hit, time.Now().UnixMicro()*1000)
		if s.chargesRefusals && v.RetryAfter > 0 {
			hit.Rules = []driver.Rule{{Limit: 1 << 30, Window: hit.Rules[0].Window}}
			ws.Apply(&hit, v.At)
		}
		return driver.Write{Data: ws.Encode(), TTL: time.Hour}
	})
	return v, err
}

func TestSoundStorePasses(t *testing.T) {
	Idempotency(t, &mapStore{})
	RateLimit(t, &mapStore{})
}

func breaks[S any](t *testing.T, rules []rule[S], name string, store S) {
	t.Helper()
	i := slices.IndexFunc(rules, func(r rule[S]) bool { return r.name == name })
	if rules[i].try(t.Context(), []S{store}) == nil {
		t.Errorf("a broken store passed the rule that %s", name)
	}
}

func TestBrokenStoresFail(t *testing.T) {
	for name, store := range map[string]idempotency.Store{
		"a claim is atomic":                        &mapStore{notAtomic: true},
		"only the owner writes":                    &mapStore{noTokenCheck: true},
		"the fingerprint lasts as long as the key": &mapStore{losesFingerprint: true},
		"a key is new the moment that it expires":  &mapStore{neverExpires: true},
	} {
		breaks(t, recordRules, name, store)
	}
	for name, store := range map[string]ratelimit.Store{
		"a hot key admits exactly its limit":       &mapStore{notAtomic: true},
		"a refusal takes no slot":                  &mapStore{chargesRefusals: true},
		"every verdict is that of the Go original": &mapStore{chargesRefusals: true},
	} {
		breaks(t, windowRules, name, store)
	}
}
