// Package web holds every HTTP rule of both guards. It is for authors of
// adapters; users meet it only in the option types that adapters alias.
//
// A framework built on net/http calls [Idempotency.Start] and gives its handler
// the [Recorder]. One that keeps requests and responses in memory, as fasthttp
// does, describes them in a [Buffered] and calls [Idempotency.Serve]. The type
// parameter C is the framework's own context, which only callbacks use.
package web
