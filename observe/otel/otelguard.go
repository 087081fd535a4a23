// Package otelguard turns the events of onceguard's guards into OpenTelemetry
// metrics and span attributes.
//
// Its labels are the names of guards, limiters and operations, and outcomes. No
// key, scope, address or path is ever one.
package otelguard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/onceguard/onceguard/core/idempotency"
	"github.com/onceguard/onceguard/core/ratelimit"
)

// Options tunes an [Observer]. Nil options mean the defaults.
type Options struct {
	// MeterProvider is the global one if nil.
	MeterProvider metric.MeterProvider
}

// Observer records events. Give its methods to any number of guards and
// limiters as their Observe callbacks.
type Observer struct {
	decisions [2]metric.Int64Counter
	duration  metric.Float64Histogram
	degraded  metric.Int64Gauge
	labels    sync.Map // series to *labels
}

type kind uint8

const (
	guardKind kind = iota
	limiterKind
)

var kindNames = [...]string{"idempotency", "ratelimit"}

// New returns an observer.
func New(opts *Options) (*Observer, error) {
	provider := cmp.Or(opts, &Options{}).MeterProvider
	if provider == nil {
		provider = otel.GetMeterProvider()
	}
	meter, o := provider.Meter("github.com/onceguard/onceguard/observe/otel"), new(Observer)
	var errs [4]error
	for i, name := range kindNames {
		o.decisions[i], errs[i] = meter.Int64Counter("onceguard."+name+".decisions",
			metric.WithUnit("{decision}"), metric.WithDescription("Decisions, by outcome."))
	}
	o.duration, errs[2] = meter.Float64Histogram("onceguard.store.duration",
		metric.WithUnit("s"), metric.WithDescription("How long a decision waited for its store."),
		metric.WithExplicitBucketBoundaries(.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5))
	o.degraded, errs[3] = meter.Int64Gauge("onceguard.degraded",
		metric.WithDescription("1 if the last decision was made without the store, and otherwise 0."))
	if err := errors.Join(errs[:]...); err != nil {
		return nil, fmt.Errorf("otelguard: %w", err)
	}
	return o, nil
}

// Idempotency is an [idempotency.Config.Observe] callback.
func (o *Observer) Idempotency(ctx context.Context, e idempotency.Event) {
	l := o.record(ctx, series{guardKind, e.Guard, cmp.Or(e.Op, "http"), string(e.Outcome)}, e.StoreTime)
	if e.Outcome != idempotency.OutcomeRejected && e.Outcome != idempotency.OutcomeCancelled {
		o.gauge(ctx, l, e.Outcome == idempotency.OutcomeStoreUnavailable)
	}
}

// RateLimit is a [ratelimit.Config.Observe] callback.
func (o *Observer) RateLimit(ctx context.Context, e ratelimit.Event) {
	outcome := "allowed"
	switch d := e.Decision; {
	case e.Err != nil:
		outcome = "error"
	case d.RetryAfter > 0 && d.Shadow:
		outcome = "would_refuse"
	case d.RetryAfter > 0:
		outcome = "refused"
	}
	l := o.record(ctx, series{kind: limiterKind, name: e.Limiter, outcome: outcome}, e.StoreTime)
	if e.Err == nil || e.Decision.Degraded {
		o.gauge(ctx, l, e.Decision.Degraded)
	}
}

type series struct {
	kind              kind
	name, op, outcome string
}

// labels are a series' attributes, built once.
type labels struct {
	outcome []metric.AddOption
	source  []metric.RecordOption
	span    []attribute.KeyValue
}

func (o *Observer) labelsOf(s series) *labels {
	if known, ok := o.labels.Load(s); ok {
		return known.(*labels)
	}
	name, prefix := attribute.String("name", s.name), "onceguard."+kindNames[s.kind]
	counted := []attribute.KeyValue{name, attribute.String("outcome", s.outcome)}
	if s.op != "" {
		counted = append(counted, attribute.String("op", s.op))
	}
	l := &labels{
		outcome: []metric.AddOption{metric.WithAttributes(counted...)},
		source:  []metric.RecordOption{metric.WithAttributes(name, attribute.String("guard", kindNames[s.kind]))},
		span:    []attribute.KeyValue{attribute.String(prefix+".name", s.name), attribute.String(prefix+".outcome", s.outcome)},
	}
	o.labels.Store(s, l)
	return l
}

func (o *Observer) record(ctx context.Context, s series, storeTime time.Duration) *labels {
	l := o.labelsOf(s)
	o.decisions[s.kind].Add(ctx, 1, l.outcome...)
	if storeTime > 0 {
		o.duration.Record(ctx, storeTime.Seconds(), l.source...)
	}
	trace.SpanFromContext(ctx).SetAttributes(l.span...)
	return l
}

func (o *Observer) gauge(ctx context.Context, l *labels, degraded bool) {
	var value int64
	if degraded {
		value = 1
	}
	o.degraded.Record(ctx, value, l.source...)
}
