package mongostore_test

import (
	"context"
	"log"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/onceguard/onceguard/core/idempotency"
	mongostore "github.com/onceguard/onceguard/stores/mongo"
)

func Example() {
	ctx := context.Background()
	client, err := mongo.Connect(options.Client().ApplyURI("mongodb://localhost"))
	if err != nil {
		log.Fatal(err)
	}
	store, err := mongostore.New(ctx, client.Database("payments").Collection("onceguard"), nil)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := idempotency.New(idempotency.Config{Store: store}); err != nil {
		log.Fatal(err)
	}
}
