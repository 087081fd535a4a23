package fingerprint_test

import (
	"fmt"

	"github.com/onceguard/onceguard/core/fingerprint"
)

func ExampleJSON() {
	first := fingerprint.JSON([]byte(`{"amount":500,"currency":"eur"}`))
	fmt.Println(first == fingerprint.JSON([]byte(`{ "currency": "eur", "amount": 5e2 }`)))
	fmt.Println(first == fingerprint.JSON([]byte(`{"amount":"500","currency":"eur"}`)))
	// Output:
	// true
	// false
}
