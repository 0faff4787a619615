package fakeaws

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"mime/multipart"
	"net/textproto"
	"strings"
)

// Gzip compresses data.
func Gzip(data []byte) []byte {
	var out bytes.Buffer
	writer := gzip.NewWriter(&out)
	_, _ = writer.Write(data) // writes to memory cannot fail
	_ = writer.Close()
	return out.Bytes()
}

// Split encodes a payload for a store as CAPA does, in at least minChunks
// chunks, so that a small payload can stand in for a control plane's.
func Split(service string, payload []byte, minChunks int) [][]byte {
	encoded, size := Gzip(payload), 7000
	if service == SSM {
		encoded, size = base64.StdEncoding.AppendEncode(nil, encoded), 4000
	}
	chunks := make([][]byte, max(minChunks, (len(encoded)+size-1)/size))
	if len(encoded) <= size*(len(chunks)-1) {
		size = len(encoded) / len(chunks)
	}
	for i := range chunks {
		chunks[i] = encoded[i*size:]
		if i < len(chunks)-1 {
			chunks[i] = chunks[i][:size]
		}
	}
	return chunks
}

// Stub has the facts that CAPA puts in EC2 user-data.
type Stub struct {
	Service, Region, Prefix, Endpoint string
	Chunks                            int
}

// NewStub names chunks as CAPA does; id stands for its UUID.
func NewStub(service, region, id string, chunks int) Stub {
	stub := Stub{Service: service, Region: region, Prefix: "aws.cluster.x-k8s.io/" + id, Chunks: chunks}
	if service == SSM {
		stub.Prefix = "/cluster.x-k8s.io/" + id
	}
	return stub
}

// ChunkName is the name of the chunk at index.
func (s Stub) ChunkName(index int) string {
	if s.Service == SSM {
		return fmt.Sprintf("%s/%d", s.Prefix, index)
	}
	return fmt.Sprintf("%s-%d", s.Prefix, index)
}

// Script is a stand-in for CAPA's boothook: the same variables and command
// word, in a script that leaves a trace and fails if anything runs it.
func (s Stub) Script() string {
	escape := strings.NewReplacer("+", "&#43;", "&", "&amp;", "'", "&#39;").Replace
	return fmt.Sprintf(`#cloud-boothook
#!/bin/bash
REGION="%s"
if true; then
  ENDPOINT="--endpoint-url %s"
fi
SECRET_PREFIX="%s"
CHUNKS="%d"
FILE="/etc/secret-userdata.txt"
test -f "$FILE" && exit 0
echo would run: aws %s $ENDPOINT >>/var/log/stub-was-run
exit 1
`, s.Region, escape(s.Endpoint), escape(s.Prefix), s.Chunks, s.Service)
}

// UserData is the stub as IMDS serves it.
func (s Stub) UserData() []byte { return FrameStub(s.Script()) }

// FrameStub frames a boothook and its include as CAPA does: LF in the outer
// headers, CRLF around the parts, and lower-case part headers.
func FrameStub(script string) []byte {
	var out bytes.Buffer
	writer := multipart.NewWriter(&out)
	fmt.Fprintf(&out, "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=%q\n\n", writer.Boundary())
	for _, part := range [][2]string{{"text/cloud-boothook", script}, {"text/x-include-url", "file:///etc/secret-userdata.txt\n"}} {
		body, _ := writer.CreatePart(textproto.MIMEHeader{"content-type": {part[0]}}) // writes to memory cannot fail
		_, _ = body.Write([]byte(part[1]))
	}
	_ = writer.Close()
	return out.Bytes()
}

// LaunchWithCAPA does what CAPA's controller does for a machine: it stores the
// payload in chunks and makes the stub the instance's user-data.
func (c *Cloud) LaunchWithCAPA(service string, payload []byte, minChunks int) Stub {
	instance, chunks := c.Instance(), Split(service, payload, minChunks)
	stub := NewStub(service, instance.Region, "for-"+instance.ID, len(chunks))
	for i, chunk := range chunks {
		c.Put(service, stub.ChunkName(i), chunk)
	}
	c.SetUserData(stub.UserData())
	return stub
}
