package outboxtest

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/postern/postern/lease"
	"github.com/postern/postern/outbox"
)

type machine struct {
	queue     outbox.Store
	leases    lease.Store
	service   *service
	processes [2]atomic.Pointer[process]
	keys      []string // in the order of Put; each begins with its partition key
	bodies    map[string]string
}

func runMachine(t *rapid.T, open Open) {
	queue, leases, closeBoth := open()
	defer closeBoth()
	m := &machine{queue: queue, leases: leases, bodies: map[string]string{}}
	m.service = &service{echo: m.deliverEcho}
	defer m.service.pending.Wait()
	for i := range m.processes {
		m.startProcess(t, i)
		defer func() { m.processes[i].Load().stop() }()
	}
	drawProcess := func(t *rapid.T) *process { return m.processes[rapid.IntRange(0, 1).Draw(t, "process")].Load() }

	t.Repeat(map[string]func(*rapid.T){
		"": func(*rapid.T) { synctest.Wait() },
		"put": func(t *rapid.T) {
			m.putMessage(drawProcess(t), fmt.Sprint(rapid.SampledFrom([]string{"a", "b"}).Draw(t, "lane"), len(m.keys)), "first")
		},
		"replace": func(t *rapid.T) {
			if len(m.keys) == 0 {
				t.Skip()
			}
			m.putMessage(drawProcess(t), rapid.SampledFrom(m.keys).Draw(t, "key"), rapid.SampledFrom([]string{"x", "y", "z"}).Draw(t, "body"))
		},
		"fault": func(t *rapid.T) {
			f := rapid.SampledFrom(faults).Draw(t, "fault")
			m.service.mu.Lock()
			defer m.service.mu.Unlock()
			m.service.script = append(m.service.script, f)
		},
		"fail a write":    func(t *rapid.T) { drawProcess(t).failWrites.Add(1) },
		"lose heartbeats": func(t *rapid.T) { drawProcess(t).dropHeartbeats.Store(true) },
		"crash": func(t *rapid.T) {
			i := rapid.IntRange(0, 1).Draw(t, "process")
			m.processes[i].Load().stop()
			m.startProcess(t, i)
		},
		"wait": func(t *rapid.T) {
			time.Sleep(rapid.SampledFrom([]time.Duration{time.Second / 2, 3 * time.Second, 11 * time.Second}).Draw(t, "for"))
		},
	})
	m.drainQueue(t)
	m.checkDelivered(t)
}

func (m *machine) startProcess(t *rapid.T, i int) {
	p := &process{Store: m.queue, service: m.service}
	p.courier = outbox.NewCourier(p, p, outbox.Options{Logger: slog.New(slog.DiscardHandler), Duplicate: func(it outbox.Item, receipt string) {
		if !p.crashed.Load() {
			m.service.removeMessage(it, receipt)
		}
	}})
	owner, err := lease.Join(context.Background(), fakeLeaseStore{m.leases, p}, 0)
	require.NoError(t, err)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		p.courier.Run(context.Background(), owner)
	}()
	p.stop = func() {
		p.crashed.Store(true)
		_ = owner.Leave(context.Background()) // fakeLeaseStore.Leave cannot fail
		<-stopped
	}
	m.processes[i].Store(p)
}

func (m *machine) putMessage(p *process, key, body string) {
	if p.courier.Put(context.Background(), outbox.Message{Lane: key[:1], Key: key, Body: []byte(body), Replace: true}) != nil {
		return
	}
	if m.bodies[key] == "" {
		m.keys = append(m.keys, key)
	}
	m.bodies[key] = body
}

// deliverEcho reaches either process, and is lost if that cannot store it.
func (m *machine) deliverEcho(key, receipt string) {
	_ = m.processes[int(receipt[len(receipt)-1])%2].Load().courier.Echo(context.Background(), key, receipt)
}

// drainQueue restarts the processes and waits for the queue to empty. It then echoes every message
// at the service, as a scan after downtime does.
func (m *machine) drainQueue(t *rapid.T) {
	for i := range m.processes {
		m.processes[i].Load().stop()
		m.startProcess(t, i)
	}
	for range 2 {
		for deadline := time.Now().Add(time.Hour); ; time.Sleep(2 * time.Second) {
			items, err := m.queue.List(context.Background(), 1)
			require.NoError(t, err)
			if len(items) == 0 {
				break
			}
			require.True(t, time.Now().Before(deadline), "stuck: %+v", items)
		}
		m.service.pending.Wait()
		for _, p := range m.service.listPosted() {
			m.deliverEcho(p.key, p.receipt)
		}
	}
}

func (m *machine) checkDelivered(t *rapid.T) {
	for _, partition := range []string{"a", "b"} {
		var expected, got []string
		for _, key := range m.keys {
			if strings.HasPrefix(key, partition) {
				expected = append(expected, key+"="+m.bodies[key])
			}
		}
		for _, p := range m.service.listPosted() {
			if strings.HasPrefix(p.key, partition) {
				got = append(got, p.key+"="+p.body)
			}
		}
		require.Equal(t, expected, got)
	}
}
