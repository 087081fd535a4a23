package mongostore

import (
	"context"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/onceguard/onceguard/core/driver"
)

// A document is {_id: kind and key, stamp: int64, data: binary, expires: date}.
// Only binary values and numbers go into a pipeline, where text could be taken
// for a field path.
const (
	recordKind = 'i'
	windowKind = 'r'
)

const codeOutOfDiskSpace = 14031

// documents is the part of the collection that holds one kind.
type documents struct {
	collection *mongo.Collection
	durable    *durable
	kind       byte
}

func (d documents) id(key driver.Key) []byte { return append([]byte{d.kind}, key[:]...) }

func one(name string, value any) bson.D { return bson.D{{Key: name, Value: value}} }

func (d documents) swap(ctx context.Context, swaps []driver.Swap) error {
	var writes, reads []*driver.Swap
	for i := range swaps {
		if swaps[i].New != 0 {
			writes = append(writes, &swaps[i])
		}
	}
	if err := d.write(ctx, writes); err != nil {
		return err
	}
	for i := range swaps {
		if !swaps[i].Won {
			reads = append(reads, &swaps[i])
		}
	}
	return d.read(ctx, reads)
}

// model shapes each write so that the batch's result shows whether it landed.
func (d documents) model(swap *driver.Swap) mongo.WriteModel {
	id := d.id(swap.Key)
	if swap.Reserve {
		odd := bson.D{{Key: "_id", Value: id}, {Key: "stamp", Value: one("$bitsAllSet", 1)}}
		return mongo.NewUpdateOneModel().SetFilter(odd).SetUpdate(one("$set", one("stamp", int64(swap.New))))
	}
	filter, document := one("_id", id), bson.D{
		{Key: "_id", Value: id},
		{Key: "stamp", Value: int64(swap.New)},
		{Key: "data", Value: []byte(swap.Data)},
		{Key: "expires", Value: one("$add", bson.A{"$$NOW", (swap.TTL + time.Millisecond - 1).Milliseconds()})},
	}
	if swap.Old == 0 {
		// It won if it was upserted. Losing raises no error, which keeps replays cheap.
		document = one("$cond", bson.A{"$stamp", "$$ROOT", document})
	} else {
		// Unless it is a guess, it lost if its upsert met a duplicate key.
		filter = append(filter, bson.E{Key: "stamp", Value: int64(swap.Old)})
	}
	guess := swap.Guess && swap.Old != 0
	if guess {
		filter = append(filter, bson.E{Key: "$expr", Value: one("$gt", bson.A{"$expires", "$$NOW"})})
	}
	return mongo.NewUpdateOneModel().SetFilter(filter).SetUpdate(bson.A{one("$replaceWith", document)}).SetUpsert(!guess)
}

func (d documents) write(ctx context.Context, swaps []*driver.Swap) error {
	if len(swaps) == 0 {
		return nil
	}
	models := make([]mongo.WriteModel, len(swaps))
	for i, swap := range swaps {
		models[i] = d.model(swap)
	}
	var result *mongo.BulkWriteResult
	err := d.durable.write(ctx, func(ctx context.Context, collection *mongo.Collection) (err error) {
		result, err = collection.BulkWrite(ctx, models, options.BulkWrite().SetOrdered(false))
		return err
	})
	failed, partly := errors.AsType[mongo.BulkWriteException](err)
	if refusal, ok := errors.AsType[mongo.CommandError](err); ok && refusal.Code == codeOutOfDiskSpace {
		for _, swap := range swaps {
			swap.Err = driver.ErrFull
		}
		return nil
	}
	if err != nil && (!partly || failed.WriteConcernError != nil) {
		return err
	}
	everyGuessLanded := int(result.MatchedCount+result.UpsertedCount)+len(failed.WriteErrors) == len(swaps)
	for i, swap := range swaps {
		_, upserted := result.UpsertedIDs[int64(i)]
		swap.Won = upserted || swap.Old != 0 && (!swap.Guess || everyGuessLanded)
	}
	for _, failure := range failed.WriteErrors {
		swap := swaps[failure.Index]
		if swap.Won = false; failure.Code == codeOutOfDiskSpace {
			swap.Err = driver.ErrFull
		} else if !mongo.IsDuplicateKeyError(failure.WriteError) {
			swap.Err = failure.WriteError
		}
	}
	return nil
}

func (d documents) read(ctx context.Context, swaps []*driver.Swap) error {
	if len(swaps) == 0 {
		return nil
	}
	cursor, err := d.collection.Aggregate(ctx, d.query(swaps), options.Aggregate().SetBatchSize(int32(len(swaps)+2)))
	if err != nil {
		return err
	}
	defer cursor.Close(ctx)
	var now int64
	rows := make(map[string]driver.Row, len(swaps))
	for cursor.Next(ctx) {
		_, id, _ := cursor.Current.Lookup("_id").BinaryOK()
		_, data, whole := cursor.Current.Lookup("data").BinaryOK()
		stamp, _ := cursor.Current.Lookup("stamp").Int64OK()
		expires, _ := cursor.Current.Lookup("expires").DateTimeOK()
		now, _ = cursor.Current.Lookup("now").DateTimeOK()
		rows[string(id)] = driver.Row{Stamp: uint64(stamp), Data: string(data), Large: !whole, Left: time.Duration(expires-now) * time.Millisecond}
	}
	for _, swap := range swaps {
		swap.Found = rows[string(d.id(swap.Key))]
		swap.Found.Now = now * int64(time.Millisecond)
		if errors.Is(swap.Err, driver.ErrFull) && swap.Found.Stamp != swap.Old {
			swap.Err = nil // it would have lost anyway, so a full store still replays
		}
	}
	return cursor.Err()
}

func (d documents) query(swaps []*driver.Swap) mongo.Pipeline {
	ids := make([][]byte, len(swaps))
	for i, swap := range swaps {
		ids[i] = d.id(swap.Key)
	}
	fields := one("now", "$$NOW")
	if !swaps[0].Whole { // such swaps never travel with others
		tooLarge := one("$gt", bson.A{one("$binarySize", "$data"), driver.LargeRow})
		fields = append(fields, bson.E{Key: "data", Value: one("$cond", bson.A{tooLarge, "$$REMOVE", "$data"})})
	}
	query := mongo.Pipeline{one("$match", one("_id", one("$in", ids)))}
	if d.kind == windowKind {
		// An empty document carries the time even if no key exists yet.
		query = append(query, one("$unionWith", one("pipeline", bson.A{one("$documents", bson.A{bson.D{}})})))
	}
	return append(query, one("$set", fields))
}
