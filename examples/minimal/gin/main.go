// This is the least that puts both guards on Gin, with each account's keys kept apart.
package main

import (
	"crypto/rand"
	"errors"
	"log"
	"time"

	"github.com/gin-gonic/gin"

	ginguard "github.com/onceguard/onceguard/adapters/gin"
	"github.com/onceguard/onceguard/core/idempotency"
	"github.com/onceguard/onceguard/core/ratelimit"
	memstore "github.com/onceguard/onceguard/stores/memory"
)

func main() {
	store := memstore.New(nil)
	guard, err1 := idempotency.New(idempotency.Config{Store: store})
	limiter, err2 := ratelimit.New(ratelimit.Config{Store: store, Name: "api", Limit: 100, Window: 15 * time.Minute})
	if err := errors.Join(err1, err2); err != nil {
		log.Fatal(err)
	}
	account := func(c *gin.Context) string { return c.GetString(gin.AuthUserKey) }

	r := gin.Default()
	r.Use(ginguard.RateLimit(limiter, nil), gin.BasicAuth(gin.Accounts{"demo": "secret"}))
	r.Use(ginguard.Idempotency(guard, &ginguard.IdempotencyOptions{Scope: account}))
	r.POST("/charge", func(c *gin.Context) { c.JSON(201, gin.H{"chargeId": rand.Text()}) })
	log.Fatal(r.Run()) // on $PORT, or 8080
}
