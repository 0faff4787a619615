//go:build bench

// Package bench measures the daemon alone and as a fleet. Run it with "make bench".
package bench

import (
	"reflect"
	"testing"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/userdata"
	"bootseed/internal/tests/measure"
)

func TestRealStubParsesAsOurStandInDoes(t *testing.T) {
	for _, service := range []string{fakeaws.SecretsManager, fakeaws.SSM} {
		for _, stub := range []fakeaws.Stub{
			fakeaws.NewStub(service, "eu-west-1", "0b7a4c1e-6f0d-4d0e-9a51-3c2f5f1d9e77", 3),
			fakeaws.NewStub(service, "cn-north-1", "hand+set=prefix@x", 256),
		} {
			want := []userdata.Part{{Ref: userdata.Ref{Store: userdata.Store(service), Name: stub.Prefix, Region: stub.Region}, Chunks: stub.Chunks, Delete: true}}
			real := measure.RealStub(t, stub)
			for _, userData := range [][]byte{real, fakeaws.Gzip(real), stub.UserData()} {
				if plan, err := userdata.Parse(userData); err != nil || plan == nil || plan.Source != userdata.SourceCAPA || !reflect.DeepEqual(plan.Parts, want) {
					t.Errorf("%+v: got %+v, %v", stub, plan, err)
				}
			}
		}
	}
}
