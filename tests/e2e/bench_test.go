//go:build e2e && bench

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/tests/measure"
	"bootseed/internal/tests/sandbox"
)

// contender is one way to get the same payload to the same guest.
type contender struct {
	name    string
	prepare func(n *node, payload []byte)
	// inHand is the file that appears once the payload has been fetched, if it is.
	inHand                                string
	toRuncmd, toPayload, crawl, daemonCPU measure.Sample
}

func contenders() []*contender {
	stock := func(n *node) {
		n.write(stockDatasource, "datasource_list: [ Ec2 ]\ndatasource: {Ec2: {metadata_urls: ['http://"+imdsAddress+"']}}\n")
	}
	launchWithCAPA := func(n *node, payload []byte) {
		n.cloud.SetUserData(measure.RealStub(n, n.cloud.LaunchWithCAPA(fakeaws.SecretsManager, payload, 3)))
	}
	return []*contender{
		{name: "plain user-data", prepare: func(n *node, payload []byte) { stock(n); n.cloud.SetUserData(payload) }},
		{name: "bootseed", inHand: "var/lib/bootseed/instances/" + fakeaws.New().Instance().ID + "/payload",
			prepare: func(n *node, payload []byte) { n.install(); launchWithCAPA(n, payload) }},
		{name: "CAPA's boothook", inHand: "etc/secret-userdata.txt", prepare: func(n *node, payload []byte) {
			stock(n)
			launchWithCAPA(n, payload)
			n.write(cloudInitSource+"feature_overrides.py", "ERROR_ON_USER_DATA_FAILURE = False\n")
		}},
	}
}

// changedAt is never too early: file times come from a clock that ticks coarsely.
func (n *node) changedAt(path string) time.Time {
	var file unix.Stat_t
	var tick unix.Timespec
	if unix.Stat(filepath.Join(n.root, path), &file) != nil || unix.ClockGetres(unix.CLOCK_REALTIME_COARSE, &tick) != nil {
		n.Fatalf("cannot tell when %s appeared", path)
	}
	return time.Unix(0, file.Ctim.Nano()+tick.Nano())
}

var crawlTime = regexp.MustCompile(`Crawl of metadata service took ([\d.]+) seconds`)

func (c *contender) boot(t *testing.T, g guest, network *vpc) {
	n := newNode(t, g, network)
	defer n.powerOff()
	// The time to find an RSA key is random, and would drown the difference.
	n.write("etc/cloud/cloud.cfg.d/50_bench.cfg", "ssh_genkeytypes: [ed25519]\n")
	c.prepare(n, append(payload(fakeaws.SecretsManager, "a"), "  - touch /var/log/runcmd-ran\n"...))
	var firstContact atomic.Pointer[time.Time]
	note := func() { firstContact.CompareAndSwap(nil, new(time.Now())) }
	n.onConnect.Store(&note)
	sandbox.Command(n, "sync")

	n.boot()
	sandbox.Await(n, "runcmd", func() bool { _, err := os.Stat(filepath.Join(n.root, "var/log/runcmd-ran")); return err == nil })
	n.expect("rendered jinja", n.read("etc/node-name"), n.cloud.Instance().Hostname()+" naïve")
	sandbox.Await(n, "the deletions", func() bool { return len(n.cloud.SecretNames()) == 0 })
	c.toRuncmd = append(c.toRuncmd, n.changedAt("var/log/runcmd-ran").Sub(n.hardware.(*container).started).Seconds())
	if c.inHand != "" {
		c.toPayload = append(c.toPayload, 1000*n.changedAt(c.inHand).Sub(*firstContact.Load()).Seconds())
	}
	// These say where a difference comes from, and are far less noisy than the boot.
	if crawl := crawlTime.FindStringSubmatch(n.read("var/log/cloud-init.log")); crawl != nil {
		seconds, _ := strconv.ParseFloat(crawl[1], 64)
		c.crawl = append(c.crawl, 1000*seconds)
	}
	if c.name == "bootseed" {
		nanoseconds, _ := strconv.ParseFloat(n.run(`awk '{sum += $1} END {printf "%.0f", sum}' /proc/$(pgrep --exact bootseed)/task/*/schedstat`), 64)
		c.daemonCPU = append(c.daemonCPU, nanoseconds/1e6)
	}
}

func TestBenchBoots(t *testing.T) {
	g := bookworm.with("awscli")
	g.tree(t)
	sandbox.Run(t, func() {
		network, all := newVPC(t), contenders()
		network.cloud.Intercept(measure.APILatency(20 * time.Millisecond))
		for _, c := range contenders() {
			c.boot(t, g, network) // to fill the page cache
		}
		// The first two differ by less than a boot's noise, so they get three boots a round.
		turns := []*contender{all[0], all[1], all[0], all[1], all[0], all[1], all[2]}
		measure.Interleave(len(turns), func(i int) { turns[i].boot(t, g, network) })
		for _, c := range all {
			t.Logf("%s: seconds to runcmd: %v", c.name, c.toRuncmd)
			t.Logf("%s: ms of cloud-init's crawl: %v", c.name, c.crawl)
			if c.inHand != "" {
				t.Logf("%s: ms from the first connection to the payload in hand: %v", c.name, c.toPayload)
			}
		}
		t.Logf("bootseed: ms of processor time: %v", all[1].daemonCPU)
		measure.Report(t, "payload in hand, the boothook against bootseed", all[2].toPayload.Median()/all[1].toPayload.Median(), ">=", 100)
		measure.Report(t, "boot to runcmd, bootseed against plain", all[1].toRuncmd.Median()/all[0].toRuncmd.Median(), "<=", 1.05)
		writeFile(t, fromMake(t, "BOOTSEED_CHART"), chart(all))
	})
}

// TestBenchPackets counts all that a first boot sends, most of which goes to IMDS.
func TestBenchPackets(t *testing.T) {
	onEach(t, []guest{bookworm}, func(n *node) {
		var requests atomic.Int32
		n.cloud.Intercept(func(call fakeaws.Call, _ http.HandlerFunc) http.HandlerFunc {
			if call.Service == fakeaws.IMDS {
				requests.Add(1)
			}
			return nil
		})
		n.bootstrap()
		packets, _ := strconv.Atoi(n.run("cat /sys/class/net/eth0/statistics/tx_packets"))
		n.Logf("%d requests to IMDS", requests.Load())
		measure.Report(n, "packets sent in the whole boot", float64(packets), "<=", 1024)
	})
}

// chart draws each median as a bar, and each boot as a dot.
func chart(all []*contender) string {
	const left, width, rowHeight = 130, 470, 44
	var longest float64
	for _, c := range all {
		longest = max(longest, c.toRuncmd.Quantile(1))
	}
	x := func(seconds float64) float64 { return left + width*seconds/longest }
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="680" height="%d" font-family="sans-serif" font-size="14">
<rect width="100%%" height="100%%" fill="white"/>
<text x="%d" y="24">Seconds from boot to runcmd (bar: median; dots: each boot)</text>
`, 50+rowHeight*len(all), left)
	for i, c := range all {
		y, colour := 40+rowHeight*i, map[bool]string{true: "#4c9be8", false: "#c4c9cf"}[c.name == "bootseed"]
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`+"\n", left-10, y+21, c.name)
		fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.1f" height="32" fill="%s"/>`+"\n", left, y, x(c.toRuncmd.Median())-left, colour)
		for j, seconds := range c.toRuncmd {
			fmt.Fprintf(&svg, `<circle cx="%.1f" cy="%d" r="2" opacity="0.6"/>`, x(seconds), y+4+24*j/len(c.toRuncmd))
		}
		fmt.Fprintf(&svg, "\n"+`<text x="%.1f" y="%d">%.2f s</text>`+"\n", x(c.toRuncmd.Quantile(1))+10, y+21, c.toRuncmd.Median())
	}
	return svg.String() + "</svg>\n"
}
