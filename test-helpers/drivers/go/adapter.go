package main

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gocql/gocql"
)

type adapter struct {
	session *gocql.Session
	release release
	version atomic.Uint32
}

type outcome struct {
	Rows    [][]any     `json:"rows"`
	Pages   int         `json:"pages"`
	TraceID *gocql.UUID `json:"trace_id"`
}

// ObserveFrameHeader implements gocql.FrameHeaderObserver.
func (a *adapter) ObserveFrameHeader(_ context.Context, header gocql.ObservedFrameHeader) {
	a.version.Store(uint32(header.Version) & 0x7f)
}

// Trace implements gocql.Tracer.
func (o *outcome) Trace(id []byte) {
	traceID := gocql.UUID(id)
	o.TraceID = &traceID
}

func (a *adapter) connect(r request) (err error) {
	cluster := gocql.NewCluster(r.Host)
	cluster.Port = r.Port
	cluster.ProtoVersion = r.Version
	cluster.Keyspace = r.Keyspace
	cluster.Timeout = time.Minute
	cluster.ConnectTimeout = time.Minute
	if !r.DefaultTimers {
		cluster.ReconnectInterval = 500 * time.Millisecond
	}
	cluster.FrameHeaderObserver = a
	a.release.configure(cluster, gocql.DCAwareRoundRobinPolicy(r.DataCenter), r.Compression)
	if r.Login != nil {
		cluster.Authenticator = gocql.PasswordAuthenticator{Username: r.Login.Username, Password: r.Login.Password}
	}
	if r.Authority != "" {
		cluster.SslOpts = &gocql.SslOptions{CaPath: r.Authority, EnableHostVerification: true}
	}
	a.session, err = cluster.CreateSession()
	return err
}

// arguments undoes JSON's reading of every number as a float.
func (s statement) arguments() []any {
	var arguments []any
	for _, value := range s.Values {
		if number, ok := value.(float64); ok {
			value = int32(number)
		}
		arguments = append(arguments, value)
	}
	return arguments
}

func (a *adapter) query(s statement) *gocql.Query {
	if s.Values == nil {
		// gocql prepares whatever starts with a word such as SELECT.
		return a.session.Query("/* as text */ " + s.CQL)
	}
	query := a.session.Query(s.CQL, s.arguments()...)
	if strings.Contains(s.CQL, " IF ") {
		// As ScanCAS does: a conditional write's columns are known only from its reply.
		query.NoSkipMetadata()
	}
	return query
}

func (a *adapter) execute(s statement) (*outcome, error) {
	result := &outcome{Rows: [][]any{}}
	var pageState []byte
	for result.Pages == 0 || len(pageState) > 0 {
		query := a.query(s).PageState(pageState)
		if s.PageSize > 0 {
			query.PageSize(s.PageSize)
		}
		if s.Tracing {
			query.Trace(result)
		}
		page := query.Iter()
		pageState = page.PageState()
		rows, err := readRows(page)
		if err != nil {
			return nil, err
		}
		result.Rows = append(result.Rows, rows...)
		result.Pages++
	}
	return result, nil
}

// readRows scans into pointers to pointers, which is how gocql tells null from zero.
func readRows(page *gocql.Iter) ([][]any, error) {
	var rows [][]any
	for {
		row, err := page.RowData()
		if err != nil {
			return nil, err
		}
		for i, cell := range row.Values {
			row.Values[i] = reflect.New(reflect.TypeOf(cell)).Interface()
		}
		if !page.Scan(row.Values...) {
			return rows, page.Close()
		}
		rows = append(rows, row.Values)
	}
}

func (a *adapter) batch(statements []statement) error {
	batch := a.session.NewBatch(gocql.LoggedBatch)
	for _, s := range statements {
		batch.Query(s.CQL, s.arguments()...)
	}
	return a.session.ExecuteBatch(batch)
}

func (a *adapter) copy(selection, update string) error {
	page := a.session.Query(selection).Iter()
	row := map[string]any{}
	if !page.MapScan(row) {
		return errors.Join(errors.New("no row to copy"), page.Close())
	}
	var values []any
	for _, column := range page.Columns() {
		tuple, isTuple := column.TypeInfo.(gocql.TupleTypeInfo)
		if !isTuple {
			values = append(values, row[column.Name])
			continue
		}
		// gocql scans and binds a tuple element by element.
		for i := range tuple.Elems {
			values = append(values, row[gocql.TupleColumnName(column.Name, i)])
		}
		markers := "(?" + strings.Repeat(", ?", len(tuple.Elems)-1) + ")"
		update = strings.Replace(update, column.Name+" = ?", column.Name+" = "+markers, 1)
	}
	return a.session.Query(update, values...).Exec()
}

func (a *adapter) writeEach(cql string, keys []string, writers int) []string {
	slots, outcomes := make(chan struct{}, writers), make(chan error, len(keys))
	for _, key := range keys {
		slots <- struct{}{}
		go func() {
			outcomes <- a.session.Query(cql, key).Exec()
			<-slots
		}()
	}
	messages := []string{}
	for range keys {
		if err := <-outcomes; err != nil {
			messages = append(messages, err.Error())
		}
	}
	return messages
}

// schemaAgrees waits longer than the proxy holds a poll, and not for gocql's whole minute.
func (a *adapter) schemaAgrees() bool {
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Second)
	defer cancel()
	return a.session.AwaitSchemaAgreement(ctx) == nil
}

func (a *adapter) knowsColumn(keyspace, table, column string) (bool, error) {
	schema, err := a.session.KeyspaceMetadata(keyspace)
	if err != nil {
		return false, err
	}
	return schema.Tables[table] != nil && schema.Tables[table].Columns[column] != nil, nil
}
