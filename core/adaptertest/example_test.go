package adaptertest_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/onceguard/onceguard/core/adaptertest"
)

// An adapter's Serve function hands the suite's handler an exchange like this one.
func ExampleHTTP() {
	w := httptest.NewRecorder()
	exchange := adaptertest.HTTP(w, httptest.NewRequest(http.MethodPost, "/", http.NoBody))
	err := exchange.Send(http.StatusCreated, []byte("{}"))
	fmt.Println(w.Code, w.Body, err)
	// Output: 201 {} <nil>
}
