package testbed

import (
	"context"
	"strings"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
)

// Proxy is a toxiproxy in front of one server.
type Proxy struct {
	Addr  string
	t     T
	proxy *toxiproxy.Proxy
}

// StartProxy starts a proxy with no faults.
func StartProxy(t T, upstream string) *Proxy {
	t.Helper()
	addr := FreeAddr(t)
	proxy := toxiproxy.NewProxy(toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop()), "store", addr, upstream)
	Must(t, proxy.Start())
	t.Cleanup(proxy.Stop)
	return &Proxy{addr, t, proxy}
}

// Fault adds a toxic to the server's replies, so each command has already run
// when it strikes. attributes is JSON.
func (p *Proxy) Fault(kind, attributes string) {
	p.t.Helper()
	_, err := p.proxy.Toxics.AddToxicJson(strings.NewReader(`{"type":"` + kind + `","stream":"downstream","attributes":` + attributes + `}`))
	Must(p.t, err)
}

// Mend removes every fault.
func (p *Proxy) Mend() { p.proxy.Toxics.ResetToxics(context.Background()) }
