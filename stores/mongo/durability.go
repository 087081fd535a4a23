package mongostore

import (
	"context"
	"errors"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
)

var errWrongConcern = errors.New("mongostore: the server has joined or left a replica set, so a write may not last")

// durable makes writes that outlast a crash and a failover. No one write
// concern does that: asked for a journaled majority, a standalone server
// answers before its journal has the write.
type durable struct {
	majority, journaled *mongo.Collection
	standalone          atomic.Bool
}

func newDurable(collection *mongo.Collection) *durable {
	with := func(concern *writeconcern.WriteConcern) *mongo.Collection {
		return collection.Clone(options.Collection().SetWriteConcern(concern))
	}
	return &durable{
		majority:  with(&writeconcern.WriteConcern{W: writeconcern.WCMajority, Journal: new(true)}),
		journaled: with(&writeconcern.WriteConcern{W: 1, Journal: new(true)}),
	}
}

// write calls send with the concern that suited the server when it last
// answered. If this answer shows that it no longer does, the write fails with
// errWrongConcern, and the next has the other concern.
func (d *durable) write(ctx context.Context, send func(context.Context, *mongo.Collection) error) error {
	collection, standalone := d.majority, d.standalone.Load()
	if standalone {
		collection = d.journaled
	}
	session, err := collection.Database().Client().StartSession()
	if err != nil {
		return err
	}
	defer session.EndSession(ctx)
	err = send(mongo.NewSessionContext(ctx, session), collection)
	if _, partly := errors.AsType[mongo.BulkWriteException](err); err != nil && !partly {
		return err
	}
	// Only a server that has an oplog sends an operation time.
	if standalone != (session.OperationTime() == nil) {
		d.standalone.Store(!standalone)
		return errWrongConcern
	}
	return err
}

const codeUnauthorized = 13

func checkUncapped(ctx context.Context, collection *mongo.Collection) error {
	capped, err := collection.Database().ListCollectionSpecifications(ctx, bson.M{"name": collection.Name(), "options.capped": true})
	if refusal, ok := errors.AsType[mongo.CommandError](err); ok && refusal.Code == codeUnauthorized {
		return nil // a role for one collection may not list it
	}
	if len(capped) > 0 {
		return errors.New("it is capped, and would drop live keys: use an ordinary one")
	}
	return err
}
