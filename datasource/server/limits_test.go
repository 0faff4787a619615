package server

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"bootseed/internal/datasource"
	"bootseed/internal/datasource/peer"
	"bootseed/internal/tests/cloudinit"
	"bootseed/internal/tests/sandbox"
)

// switchedUser lets one test process play both another user and root.
type switchedUser struct{ root atomic.Bool }

func (u *switchedUser) MayAdmit(peer.Socket) bool { return u.root.Load() }

func (u *switchedUser) Admit(s peer.Socket) error {
	if !u.MayAdmit(s) {
		return peer.ErrOtherUser
	}
	return nil
}

func start(t *testing.T, user *switchedUser, overloads *atomic.Int32, hold time.Duration) (address string) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go New(Options{
		Policy: user, Log: slog.New(slog.DiscardHandler),
		Open: func(ctx context.Context) (*datasource.Snapshot, error) {
			time.Sleep(hold)
			return &datasource.Snapshot{}, ctx.Err()
		},
		Refused: func(reason Refusal) {
			if reason == RefusedOverload {
				overloads.Add(1)
			}
		},
	}).Serve(t.Context(), listener)
	return listener.Addr().String()
}

func TestAnotherUserIsRationedAndTimedOut(t *testing.T) {
	var user switchedUser
	var overloads atomic.Int32
	address := start(t, &user, &overloads, 0)
	if _, err := cloudinit.Token(t.Context(), "http://"+address); err == nil || !strings.Contains(err.Error(), "403") {
		t.Fatalf("another user's token request: %v", err)
	}
	var held []net.Conn
	for range 3 * perOtherUser {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		held = append(held, conn)
	}
	sandbox.Await(t, "the excess to be closed", func() bool { return overloads.Load() >= 2*perOtherUser })

	user.root.Store(true)
	if code, _, err := cloudinit.Do(t.Context(), http.MethodPut, "http://"+address+"/latest/api/token", cloudinit.LifetimeHeader, "1"); code != http.StatusOK {
		t.Errorf("root's token request: %d, %v", code, err)
	}

	user.root.Store(false)
	for _, conn := range held {
		_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
		if _, err := io.ReadAll(conn); err != nil {
			t.Fatalf("a silent connection was not closed: %v", err)
		}
	}
	if code, _, err := cloudinit.Do(t.Context(), http.MethodGet, "http://"+address+"/healthz"); code != http.StatusOK {
		t.Errorf("the user's ration did not come back: %d, %v", code, err)
	}
}

func TestHeldTokenRequestOutlastsTheReadTimeout(t *testing.T) {
	var user switchedUser
	user.root.Store(true)
	address := start(t, &user, new(atomic.Int32), readTimeout+time.Second)
	if code, _, err := cloudinit.Do(t.Context(), http.MethodPut, "http://"+address+"/latest/api/token", cloudinit.LifetimeHeader, "1"); code != http.StatusOK {
		t.Errorf("got %d, %v", code, err)
	}
}

func TestOldestTokenMakesRoom(t *testing.T) {
	var all tokens
	var issued []string
	for range maxTokens + 1 {
		issued = append(issued, all.issue(&datasource.Snapshot{}, time.Hour))
	}
	if all.find(issued[0]) != nil || all.find(issued[1]) == nil || all.find("") != nil {
		t.Error("want only the oldest token dropped")
	}
}
