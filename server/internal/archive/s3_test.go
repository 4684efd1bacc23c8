package archive

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
)

func TestAnAbandonedUploadLeavesNoParts(t *testing.T) {
	var aborted atomic.Bool
	parts := make(chan struct{}, 9)
	standIn := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch io.Copy(io.Discard, r.Body); r.Method {
		case http.MethodPost:
			io.WriteString(w, "<InitiateMultipartUploadResult><UploadId>u</UploadId></InitiateMultipartUploadResult>")
		case http.MethodPut:
			parts <- struct{}{}
		case http.MethodDelete:
			aborted.Store(r.FormValue("uploadId") == "u")
		}
	}))
	defer standIn.Close()
	for name, value := range map[string]string{"ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b", "EC2_METADATA_DISABLED": "true", "CONFIG_FILE": "/dev/null", "SHARED_CREDENTIALS_FILE": "/dev/null"} {
		t.Setenv("AWS_"+name, value)
	}
	a, err := Open(t.Context(), "s3://bucket?region=r&use_path_style=true&endpoint="+standIn.URL)
	if err != nil {
		t.Fatal(err)
	}
	broken := errors.New("broken")
	err = a.Put(t.Context(), "key", func(w io.Writer) error {
		if _, err := w.Write(make([]byte, 25<<20)); err != nil {
			return err
		}
		<-parts
		return broken
	})
	if !errors.Is(err, broken) || !aborted.Load() {
		t.Errorf("got %v, and aborted is %v", err, aborted.Load())
	}
}
