// This is the least that puts both guards on Gin.
package main

import (
	"crypto/rand"
	"log"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"

	ginguard "github.com/onceguard/onceguard/adapters/gin"
	"github.com/onceguard/onceguard/core/idempotency"
	"github.com/onceguard/onceguard/core/ratelimit"
	memstore "github.com/onceguard/onceguard/stores/memory"
)

func main() {
	store := memstore.New(nil)
	guard, err := idempotency.New(idempotency.Config{Store: store})
	if err != nil {
		log.Fatal(err)
	}
	limiter, err := ratelimit.New(ratelimit.Config{Store: store, Name: "api", Limit: 100, Window: 15 * time.Minute})
	if err != nil {
		log.Fatal(err)
	}

	r := gin.Default()
	r.Use(ginguard.RateLimit(limiter, nil), ginguard.Idempotency(guard, nil))
	r.POST("/charge", func(c *gin.Context) { c.String(http.StatusCreated, rand.Text()) })
	log.Fatal(r.Run("localhost:3000"))
}
