package imds

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"bootseed/internal/datasource/fakeaws"
)

func TestTheAddressThatAnswersIsFoundAndKept(t *testing.T) {
	var deadCalls atomic.Int32
	dead := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		deadCalls.Add(1)
		fakeaws.Drop(w, r)
	}))
	defer dead.Close()
	cloud := fakeaws.New()
	live := httptest.NewServer(http.HandlerFunc(cloud.ServeIMDS))
	defer live.Close()

	client := Over(newTransport(), dead.URL, live.URL)
	for range 3 {
		if body, _, err := client.Get(t.Context(), "meta-data/mac"); err != nil || string(body) != cloud.Instance().MAC {
			t.Fatalf("got %q, %v", body, err)
		}
	}
	if deadCalls.Load() != 1 {
		t.Errorf("the dead address was tried %d times, want 1", deadCalls.Load())
	}

	cloud.Intercept(func(fakeaws.Call, http.HandlerFunc) http.HandlerFunc { return fakeaws.Drop })
	_, _, err := client.Get(t.Context(), "meta-data/mac")
	if err == nil || !strings.Contains(err.Error(), dead.URL) || !strings.Contains(err.Error(), live.URL) {
		t.Errorf("want both addresses named, got %v", err)
	}
}

// silentIPv4 answers in memory, and only at the second address.
type silentIPv4 struct{ *fakeaws.Cloud }

func (s silentIPv4) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Host == "v4.test" {
		<-request.Context().Done()
		return nil, request.Context().Err()
	}
	recorder := httptest.NewRecorder()
	s.ServeIMDS(recorder, request)
	return recorder.Result(), nil
}

func TestASilentAddressCostsItsLeadOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, start := Over(silentIPv4{fakeaws.New()}, "http://v4.test", "http://v6.test"), time.Now()
		for range 3 {
			if _, found, err := client.Get(t.Context(), "meta-data/instance-id"); !found || time.Since(start) != addressLead {
				t.Errorf("found: %v, %v after %v", found, err, time.Since(start))
			}
		}
	})
}
