package server

import (
	"errors"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"bootseed/internal/datasource/fault"
)

const (
	tokenHeader     = "X-aws-ec2-metadata-token"
	lifetimeHeader  = "X-aws-ec2-metadata-token-ttl-seconds"
	maxTokenSeconds = 21600
)

var datedVersion = regexp.MustCompile(`^(\d{4}-\d\d-\d\d|1\.0)$`)

// serveEC2 never answers 503: some cloud-init releases give up on it at once,
// and others retry it for ever.
func (s *Server) serveEC2(w http.ResponseWriter, r *http.Request, route string) {
	version, path, _ := strings.Cut(route[1:], "/")
	dated := datedVersion.MatchString(version)
	if route != "/" && version != "latest" && !dated {
		http.Error(w, "not found; try /status, /healthz, /metrics or /latest/meta-data/", http.StatusNotFound)
		return
	}
	if path == "api/token" {
		if allow(w, r, http.MethodPut) {
			s.serveToken(w, r)
		}
		return
	}
	if !allow(w, r, http.MethodGet, http.MethodHead) {
		return
	}
	// cloud-init always uses a dated version, but not always its own User-Agent.
	isCloudInit := dated || strings.HasPrefix(strings.ToLower(r.UserAgent()), "cloud-init")
	token := r.Header.Get(tokenHeader)
	grant := s.tokens.find(token)
	if isCloudInit && path != "user-data" && s.tokens.isOrphan(token) {
		// After a 401 cloud-init would go on with a new token, and could pair
		// rescue's user-data with the real instance ID, or the other way round.
		s.Log.Warn("refused a meta-data crawl that began before a restart, so that cloud-init starts over or fails")
		http.Error(w, "bootseed has restarted; get a new token and read user-data first", http.StatusConflict)
		return
	} else if grant == nil {
		http.Error(w, "get a token with PUT /latest/api/token and send it in "+tokenHeader, http.StatusUnauthorized)
		return
	}

	w.Header().Set("Content-Type", "text/plain")
	switch body, found := grant.snapshot.MetaData.Get(path); {
	case route == "/":
		_, _ = io.WriteString(w, "latest")
	case path == "":
		_, _ = io.WriteString(w, "dynamic\nmeta-data\nuser-data")
	case path == "user-data":
		grant.deliverUserData(w, r)
	case path == "meta-data" && isCloudInit && !grant.hasDeliveredUserData():
		// cloud-init carries on without user-data that it failed to read, for
		// instance while we restarted, and would then boot green and unconfigured.
		s.Log.Warn("refused a meta-data crawl that had not read its user-data, so that cloud-init starts over or fails")
		http.Error(w, "read user-data with this token first, or use /latest/meta-data/", http.StatusConflict)
	case found:
		_, _ = w.Write(body)
	default:
		http.NotFound(w, r)
	}
}

func (s *Server) serveToken(w http.ResponseWriter, r *http.Request) {
	seconds, err := strconv.Atoi(r.Header.Get(lifetimeHeader))
	if err != nil || seconds < 1 || seconds > maxTokenSeconds {
		http.Error(w, "send "+lifetimeHeader+" with a number from 1 to 21600", http.StatusBadRequest)
		return
	}
	// The gate may hold us for minutes. These calls fail only on a closed connection.
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Time{})
	snapshot, err := s.Open(r.Context())
	_ = control.SetWriteDeadline(time.Now().Add(writeTimeout))
	if cause, refused := errors.AsType[*fault.Fault](err); refused {
		http.Error(w, cause.Error(), http.StatusForbidden)
		return
	} else if err != nil {
		panic(http.ErrAbortHandler) // a dropped connection is cloud-init's "not yet"
	}
	w.Header().Set("Content-Type", "text/plain")
	w.Header().Set(lifetimeHeader, strconv.Itoa(seconds))
	_, _ = io.WriteString(w, s.tokens.issue(snapshot, time.Duration(seconds)*time.Second))
}

func (g *grant) deliverUserData(w http.ResponseWriter, r *http.Request) {
	g.delivery.Lock()
	defer g.delivery.Unlock()
	body, code := g.snapshot.UserData.Reveal(), http.StatusOK
	if !g.snapshot.HasUserData {
		body, code = nil, http.StatusNotFound
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(code)
	if _, err := w.Write(body); err == nil && http.NewResponseController(w).Flush() == nil && r.Method == http.MethodGet {
		g.gotUserData = true
	}
}

func (g *grant) hasDeliveredUserData() bool {
	g.delivery.Lock()
	defer g.delivery.Unlock()
	return g.gotUserData
}
