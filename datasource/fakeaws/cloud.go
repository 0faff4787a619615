// Package fakeaws fakes IMDS, Secrets Manager, SSM and ec2:DescribeTags at the
// HTTP boundary, for the tests and for "bootseed demo". It shares no code with
// the daemon, so that one mistake cannot hide in both.
package fakeaws

import (
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
)

// The services, as in IAM actions.
const (
	IMDS           = "imds"
	SecretsManager = "secretsmanager"
	SSM            = "ssm"
	EC2            = "ec2"
)

// Instance is what IMDS describes.
type Instance struct {
	ID, Region string
	MAC        string
	IP, IPv6   string // one of them may be empty
	Role       string // empty: no instance profile
	PublicKey  string
	UserData   []byte            // nil: none
	TagKeys    []string          // for DescribeTags
	MetaData   map[string]string // added below meta-data/
}

// Hostname is the instance's private DNS name.
func (i Instance) Hostname() string {
	if i.IP == "" {
		return i.ID + "." + i.Region + ".compute.internal"
	}
	return "ip-" + strings.ReplaceAll(i.IP, ".", "-") + "." + i.Region + ".compute.internal"
}

// Call is one request. For IMDS, Action is the method and Name the path.
type Call struct {
	Service, Action, Name string
	Host, Region          string
}

// IsRead reports whether the call reads a secret.
func (c Call) IsRead() bool { return c.Action == "GetSecretValue" || c.Action == "GetParameter" }

// IsDelete reports whether the call deletes a secret.
func (c Call) IsDelete() bool { return c.Action == "DeleteSecret" || c.Action == "DeleteParameter" }

// Policy decides whether the instance role may make a call.
type Policy func(Call) bool

// NodeRole allows what clusterawsadm grants a node when both stores are enabled.
func NodeRole(c Call) bool {
	single := c.IsRead() || c.IsDelete()
	return c.Service == SecretsManager && single && strings.HasPrefix(c.Name, "aws.cluster.x-k8s.io/") ||
		c.Service == SSM && single && strings.HasPrefix(c.Name, "/cluster.x-k8s.io/") ||
		c.Service == EC2 && c.Action == "DescribeTags"
}

// Interceptor may take a call over by returning a handler. normal is the
// handler that would otherwise answer.
type Interceptor func(call Call, normal http.HandlerFunc) http.HandlerFunc

type secretKey struct{ service, name string }

// Cloud is one instance and the APIs around it. It is safe for concurrent use.
type Cloud struct {
	mu         sync.Mutex
	instance   Instance
	secrets    map[secretKey][]byte
	attributes map[secretKey]Attributes
	policy     Policy
	intercept  Interceptor
	calls      []Call
}

// New returns a cloud with no secrets and no user-data, under NodeRole.
func New() *Cloud {
	return &Cloud{secrets: map[secretKey][]byte{}, attributes: map[secretKey]Attributes{}, policy: NodeRole, instance: Instance{
		ID: "i-0123456789abcdef0", Region: "eu-west-1", MAC: "02:00:00:00:00:10", IP: "10.0.0.10",
		Role:      "nodes.cluster-api-provider-aws.sigs.k8s.io",
		PublicKey: "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA example-key",
	}}
}

func (c *Cloud) locked(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

// Instance returns the instance as it is now.
func (c *Cloud) Instance() (i Instance) {
	c.locked(func() { i = c.instance })
	return i
}

// Change edits the instance. It must replace maps and slices, not write to them.
func (c *Cloud) Change(edit func(*Instance)) { c.locked(func() { edit(&c.instance) }) }

// SetUserData replaces the instance's user-data.
func (c *Cloud) SetUserData(data []byte) { c.Change(func(i *Instance) { i.UserData = data }) }

// SetPolicy replaces the role's permissions.
func (c *Cloud) SetPolicy(policy Policy) { c.locked(func() { c.policy = policy }) }

// Intercept injects faults; nil ends that.
func (c *Cloud) Intercept(intercept Interceptor) { c.locked(func() { c.intercept = intercept }) }

// Put stores a secret or parameter.
func (c *Cloud) Put(service, name string, value []byte) {
	c.locked(func() { c.secrets[secretKey{service, name}] = value })
}

// SecretNames lists what both stores hold, sorted.
func (c *Cloud) SecretNames() (names []string) {
	c.locked(func() {
		for key := range maps.Keys(c.secrets) {
			names = append(names, key.name)
		}
	})
	slices.Sort(names)
	return names
}

// TakeAPICalls returns the calls to all but IMDS since it was last called.
func (c *Cloud) TakeAPICalls() (calls []Call) {
	c.locked(func() { calls, c.calls = c.calls, nil })
	return calls
}

func (c *Cloud) answer(w http.ResponseWriter, r *http.Request, call Call, normal http.HandlerFunc) {
	var intercept Interceptor
	c.locked(func() {
		if intercept = c.intercept; call.Service != IMDS {
			c.calls = append(c.calls, call)
		}
	})
	if intercept != nil {
		if instead := intercept(call, normal); instead != nil {
			normal = instead
		}
	}
	normal(w, r)
}

// Endpoints are a cloud's servers on loopback.
type Endpoints struct {
	IMDS, API string
	servers   []*http.Server
}

// Listen serves the cloud on two free loopback ports.
func (c *Cloud) Listen() (*Endpoints, error) {
	e := &Endpoints{}
	for url, handler := range map[*string]http.HandlerFunc{&e.IMDS: c.ServeIMDS, &e.API: c.ServeAPI} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			e.Close()
			return nil, err
		}
		server := &http.Server{Handler: handler}
		*url, e.servers = "http://"+listener.Addr().String(), append(e.servers, server)
		go server.Serve(listener)
	}
	return e, nil
}

// Close stops the servers.
func (e *Endpoints) Close() {
	for _, server := range e.servers {
		server.Close()
	}
}
