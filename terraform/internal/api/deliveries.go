package api

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"time"
)

// erasureWait is longer than the service's longest pause between two tries at a delete.
const erasureWait = 2 * time.Minute

// The kinds of delivery.
const (
	Machine = "machine"
	Pool    = "pool"
)

// Slot names a machine or a pool.
type Slot struct{ Kind, Cluster, Name string }

func (s Slot) String() string { return fmt.Sprintf("%s %s/%s", s.Kind, s.Cluster, s.Name) }

func (s Slot) path() string {
	return fmt.Sprintf("%s/%ss/%s", clusterPath(s.Cluster), s.Kind, url.PathEscape(s.Name))
}

// Submission is a payload and its options. The service chooses a default for each option that is nil.
type Submission struct {
	Base64       string  `json:"data"`
	Role         *string `json:"role,omitempty"`
	Format       *string `json:"format,omitempty"`
	Backend      *string `json:"backend,omitempty"`
	SuccessFile  *string `json:"successFile,omitempty"`
	Erase        *string `json:"erase,omitempty"`
	TTLSeconds   *int64  `json:"ttlSeconds,omitempty"`
	Revision     *string `json:"revision,omitempty"`
	GraceSeconds *int64  `json:"graceSeconds,omitempty"`
	CreateOnly   bool    `json:"createOnly,omitempty"`
}

// Delivery is the record of a machine, or of one revision of a pool. Only Submit returns the pointer.
type Delivery struct {
	ID              string
	Role            string
	Format          string
	Backend         string
	Access          string
	Erase           string
	State           string
	Storage         string
	Reason          string
	Revision        string
	ExpiresAt       string
	Warnings        []string
	OldRevisions    []Delivery
	UserData        []byte
	KernelArguments *string
	// These count what the service has heard from a pool's nodes.
	Reads, Fetches, FetchErrors int
	Reports                     struct{ Bootstrapped, Failed int }
}

// IsUsed is true if the service has heard from one of a pool's nodes.
func (d Delivery) IsUsed() bool {
	return d.Reads+d.Fetches+d.FetchErrors+d.Reports.Bootstrapped+d.Reports.Failed > 0
}

// IsWaiting is true until the delivery ends. A pool waits until it is deleted.
func (d Delivery) IsWaiting() bool { return d.State == "waiting" }

// Submit stores a payload. created is false for a repeat, and for a pool's refresh.
func (c *Client) Submit(ctx context.Context, slot Slot, submission Submission) (d Delivery, created bool, err error) {
	headers := map[string]string{"Idempotency-Key": rand.Text()}
	status, err := c.send(ctx, call{http.MethodPut, slot.path(), submission, headers}, &d)
	return d, status == http.StatusCreated, err
}

// Latest returns the newest delivery of a name.
func (c *Client) Latest(ctx context.Context, slot Slot) (d Delivery, err error) {
	_, err = c.send(ctx, call{method: http.MethodGet, path: slot.path()}, &d)
	return d, err
}

// Ended is like Latest, for a delivery that is past its end. It waits for the service to record an expiry.
func (c *Client) Ended(ctx context.Context, slot Slot) (d Delivery, err error) {
	_, err = c.send(ctx, call{method: http.MethodGet, path: slot.path() + "?wait=30"}, &d)
	return d, err
}

// Delivery returns a delivery by its id. Once its record is pruned, the error's code is delivery_not_found.
func (c *Client) Delivery(ctx context.Context, id string) (d Delivery, err error) {
	_, err = c.send(ctx, call{method: http.MethodGet, path: "/v1/deliveries/" + url.PathEscape(id)}, &d)
	return d, err
}

// Pointer returns the pointer of a waiting delivery.
func (c *Client) Pointer(ctx context.Context, slot Slot, id string) (pointer []byte, err error) {
	_, err = c.send(ctx, call{method: http.MethodGet, path: slot.path() + "/user-data", headers: ifMatch(id)}, &pointer)
	return pointer, err
}

// Renew sets a waiting machine's expiry to ttlSeconds from now.
func (c *Client) Renew(ctx context.Context, slot Slot, id string, ttlSeconds int64) (d Delivery, err error) {
	body := map[string]int64{"ttlSeconds": ttlSeconds}
	_, err = c.send(ctx, call{http.MethodPost, slot.path() + "/renew", body, ifMatch(id)}, &d)
	return d, err
}

// Delete cancels a delivery and frees its name. If id is given and the name now has another delivery, it changes nothing,
// and the error's code is id_mismatch.
func (c *Client) Delete(ctx context.Context, slot Slot, id string) error {
	_, err := c.send(ctx, call{method: http.MethodDelete, path: slot.path(), headers: ifMatch(id)}, nil)
	return err
}

// Erase deletes a delivery, and returns nil only once its payload is gone, in every revision.
func (c *Client) Erase(ctx context.Context, slot Slot, id string) error {
	deleteErr := c.Delete(ctx, slot, id)
	if deleteErr != nil && Code(deleteErr) != "id_mismatch" {
		return deleteErr
	}
	erased, err := poll(ctx, erasureWait, func() (bool, error) {
		delivery, err := c.Delivery(ctx, id)
		if Code(err) == "delivery_not_found" {
			// The service prunes only records that are erased.
			return true, nil
		}
		if err != nil {
			return false, err
		}
		if deleteErr != nil && slot.Kind == Pool && delivery.State != "cancelled" {
			// The pool was not deleted, but got a new revision that Terraform has not seen. So it is still stored.
			return false, deleteErr
		}
		return isErased(delivery)
	})
	if err == nil && !erased {
		return fmt.Errorf("the payload is not erased after %s, but the service keeps trying: run this again later", erasureWait)
	}
	return err
}

func isErased(delivery Delivery) (bool, error) {
	erased := true
	for _, revision := range append(delivery.OldRevisions, delivery) {
		if revision.Storage == "retained" {
			return false, fmt.Errorf("the payload is still stored, because the service cannot erase it: %s", revision.Reason)
		}
		erased = erased && revision.Storage == "erased"
	}
	return erased, nil
}

func ifMatch(id string) map[string]string {
	if id == "" {
		return nil
	}
	return map[string]string{"If-Match": id}
}
