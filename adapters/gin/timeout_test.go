//go:build !race

package ginguard_test

import (
	"net/http"
	"time"

	"github.com/gin-contrib/timeout"
	"github.com/gin-gonic/gin"
)

var timeouts = []func(time.Duration) gin.HandlerFunc{
	deadline,
	func(d time.Duration) gin.HandlerFunc { return timeout.New(timeout.WithTimeout(d)) },
	func(d time.Duration) gin.HandlerFunc {
		return timeout.New(timeout.WithTimeout(d), timeout.WithResponse(func(c *gin.Context) {
			c.String(http.StatusServiceUnavailable, "too slow")
		}))
	},
}
