package idempotency

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/onceguard/onceguard/core/fingerprint"
	"github.com/onceguard/onceguard/core/internal/strictjson"
)

// Codec encodes the results of [Do].
type Codec interface {
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

type jsonCodec struct{}

func (jsonCodec) Marshal(v any) ([]byte, error) { return strictjson.Marshal(v) }

func (jsonCodec) Unmarshal(data []byte, v any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decoder.Decode(v)
}

// encode also fails for a result that JSON would write, but not read back the same.
func encode[T any](codec Codec, result T) ([]byte, error) {
	data, err := codec.Marshal(result)
	if _, isJSON := codec.(jsonCodec); err != nil || !isJSON || strictjson.Reversible(reflect.TypeFor[T]()) {
		return data, err
	}
	var replay T
	if err := codec.Unmarshal(data, &replay); err != nil {
		return nil, err
	}
	if again, err := codec.Marshal(replay); err != nil || fingerprint.JSON(again) != fingerprint.JSON(data) {
		return nil, fmt.Errorf("a %T would replay as another value: give each of its types that has MarshalJSON an UnmarshalJSON", result)
	}
	return data, nil
}
