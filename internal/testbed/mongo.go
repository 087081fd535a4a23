package testbed

import (
	"context"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// Mongo is a MongoDB server or replica set, with a client for administration.
type Mongo struct {
	*Server // the first member
	URL     string
	Client  *mongo.Client
}

// Admin runs a command on the primary's admin database.
func (m Mongo) Admin(ctx context.Context, command string) error {
	var parsed bson.D
	if err := bson.UnmarshalExtJSON([]byte(command), false, &parsed); err != nil {
		return err
	}
	return m.Client.Database("admin").RunCommand(ctx, parsed).Err()
}

func startMongod(t T, args ...string) Mongo {
	t.Helper()
	s := NewServer(t)
	s.Start(append([]string{
		Program(t, "mongod"), "--bind_ip", "127.0.0.1", "--port", s.Port(), "--dbpath", s.Dir, "--nounixsocket", "--quiet",
		"--wiredTigerCacheSizeGB", "0.5", "--setParameter", "enableTestCommands=1", "--setParameter", "ttlMonitorSleepSecs=1",
	}, args...)...)
	return connectMongo(t, s, "mongodb://"+s.Addr+"/?directConnection=true")
}

func connectMongo(t T, s *Server, url string) Mongo {
	t.Helper()
	client, err := mongo.Connect(options.Client().ApplyURI(url))
	Must(t, err)
	t.Cleanup(func() { _ = client.Disconnect(context.Background()) })
	Eventually(t, "MongoDB", func(ctx context.Context) error { return client.Ping(ctx, nil) })
	return Mongo{s, url, client}
}

// StartMongo starts a standalone server.
func StartMongo(t T) Mongo {
	t.Helper()
	return startMongod(t)
}

// StartMongoReplicaSet starts a replica set of three.
func StartMongoReplicaSet(t T) Mongo {
	t.Helper()
	a, b, c := startMongod(t, "--replSet", "rs"), startMongod(t, "--replSet", "rs"), startMongod(t, "--replSet", "rs")
	Must(t, a.Admin(context.Background(), `{"replSetInitiate": {"_id": "rs", "settings": {"electionTimeoutMillis": 3000, "heartbeatIntervalMillis": 500},
		"members": [{"_id": 0, "host": "`+a.Addr+`"}, {"_id": 1, "host": "`+b.Addr+`"}, {"_id": 2, "host": "`+c.Addr+`"}]}}`))
	return connectMongo(t, a.Server, "mongodb://"+strings.Join([]string{a.Addr, b.Addr, c.Addr}, ",")+"/?replicaSet=rs")
}
