//go:build race

package ginguard_test

import (
	"time"

	"github.com/gin-gonic/gin"
)

// gin-contrib/timeout copies the context while the chain is still using it, so
// it races with any middleware that sets c.Request. It is tested without -race.
var timeouts = []func(time.Duration) gin.HandlerFunc{deadline}
