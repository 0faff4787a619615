package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"bootseed/internal/datasource"
	"bootseed/internal/datasource/config"
	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/imds"
	"bootseed/internal/datasource/metadata"
	"bootseed/internal/datasource/store"
	"bootseed/internal/datasource/userdata"
)

// instance is what IMDS says of this machine.
type instance struct {
	id, region string
	userData   []byte
}

// TestHops makes the calls of a first boot, with the daemon's own clients, once
// each. It keeps nothing that it reads, and deletes nothing.
func (r *Report) TestHops(ctx context.Context, settings config.Config, bootstrapped func(instanceID string) bool) {
	upstream := imds.New(settings.IMDSEndpoint)
	self, err := readInstance(ctx, upstream)
	if err != nil {
		r.failed("imds", Error, err)
		return
	}
	r.check("imds").passed("IMDS answers for %s in %s", self.id, self.region)

	plan, err := userdata.Parse(self.userData)
	if err != nil {
		r.failed("user-data", Error, err)
		return
	}
	severity, plain := Error, plan == nil
	if plain {
		// This instance needs no store, but the next one in its place may.
		severity, plan = Warning, &userdata.Plan{Parts: []userdata.Part{{Ref: userdata.Ref{Store: userdata.SecretsManager, Name: "aws.cluster.x-k8s.io/bootseed-doctor"}}}}
	}
	role, _, err := upstream.Role(ctx)
	if err != nil {
		r.failed("role", severity, err)
		return
	}
	r.check("role").passed("IMDS has credentials for role %s", role)

	api := store.New(settings.AWS, upstream.Role)
	for _, part := range plan.Parts {
		ref := part.Refs()[0]
		if ref.Region == "" {
			ref.Region = self.region
		}
		route, err := api.Probe(ctx, ref)
		if !r.addRoute(route, severity, err) {
			return
		}
		permission, missing := r.check("permission"), err != nil && fault.From(err).Code == fault.SecretNotFound
		switch {
		case plain:
			permission.add(Note, "not tested, since the user-data names no secret", "launch with a stub or pointer to test it")
		case err == nil:
			permission.add(OK, fmt.Sprintf("role %s may read %s; deleting is not tested", role, ref), "")
		case missing && part.Delete && bootstrapped(self.id):
			permission.add(OK, fmt.Sprintf("%s is gone, as it should be after the bootstrap", ref), "")
		default:
			r.failed("permission", Error, err)
		}
	}
	if len(plan.RequireTags) > 0 {
		if missing, err := datasource.MissingTags(ctx, upstream, api, self.region, self.id, plan.RequireTags); err != nil {
			r.failed("tags", Error, err)
		} else if len(missing) > 0 {
			r.check("tags").add(Error, "no tag key of this instance matches "+strings.Join(missing, ", "), "add the tag, or correct require_tags in the pointer")
		}
		r.check("tags").passed("the instance has its required tags")
	}
}

func readInstance(ctx context.Context, upstream *imds.Client) (instance, error) {
	var values [3][]byte
	for i, path := range []string{metadata.InstanceID, "meta-data/placement/region", imds.UserData} {
		var err error
		if values[i], _, err = upstream.Get(ctx, path); err != nil {
			return instance{}, err
		}
	}
	return instance{strings.TrimSpace(string(values[0])), strings.TrimSpace(string(values[1])), values[2]}, nil
}

// addRoute reports the hops up to the one that failed, and whether all passed.
func (r *Report) addRoute(route store.Route, severity Severity, err error) bool {
	tls := "the certificate of " + route.Host + " is trusted"
	if !route.TLS {
		tls = "not used, since the endpoint is plain HTTP"
	}
	for _, hop := range []struct {
		name   string
		breaks fault.Code
		passed string
	}{
		{"dns", fault.DNSFailed, "found the address for " + route.Host},
		{"tcp", fault.EndpointUnreachable, "connected to " + route.Host},
		{"tls", fault.TLSFailed, tls},
		{"clock", fault.ClockSkew, route.Host + " did not object to this machine's time"},
	} {
		switch passed := (Finding{hop.name, OK, fault.Printable(hop.passed), ""}); {
		case err != nil && fault.From(err).Code == hop.breaks:
			r.failed(hop.name, severity, err)
			return false
		case hop.name == "tls" && err != nil && fault.From(err).Code == fault.ClockSkew:
			// A certificate cannot be judged by a wrong clock.
		case !slices.Contains(r.Findings, passed):
			r.Findings = append(r.Findings, passed)
		}
	}
	return true
}

func (r *Report) failed(hop string, severity Severity, err error) {
	cause := fault.From(err)
	r.check(hop).add(severity, string(cause.Code)+": "+cause.Message, cause.Hint)
}
