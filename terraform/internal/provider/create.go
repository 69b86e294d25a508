package provider

// This file creates a machine or a pool, also if an earlier apply was cut off.

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"terraform.local/bootdrop/bootdrop/internal/api"
)

const cleanUpWait = 10 * time.Second

// create chooses the name, stores the payload, and fills in the model. ok is false if that failed.
func (c *connection) create(ctx context.Context, kind string, plan *deliveryModel, submission api.Submission, diagnostics *diag.Diagnostics) (delivery api.Delivery, ok bool) {
	isNewName := plan.Name.IsUnknown()
	if isNewName {
		plan.Name = types.StringValue(plan.NamePrefix.ValueString() + strings.ToLower(rand.Text()[:suffixLength]))
	}
	slot := plan.slot(kind)
	name := c.lock(slot.String())
	defer name.Unlock()
	if name.created {
		return delivery, !failed(diagnostics, "create "+slot.String(), errors.New("another resource has this name: give each its own, or use name_prefix"))
	}
	delivery, err := c.submitNew(ctx, slot, submission, diagnostics)
	if err != nil && isNewName {
		c.cleanUp(ctx, slot, err, diagnostics)
	}
	if code := api.Code(err); code == "payload_conflict" || code == "delivery_ended" || errors.Is(err, errInUse) {
		err = fmt.Errorf("%w\n\n%s", err, adviceForTaken(slot, code != "delivery_ended"))
	}
	if failed(diagnostics, "create "+slot.String(), err) {
		return delivery, false
	}
	name.created = true
	plan.take(delivery)
	warnAbout(diagnostics, slot, delivery)
	return delivery, true
}

func adviceForTaken(slot api.Slot, canImport bool) string {
	advice, command := "The name is taken. Use name_prefix, which create_before_destroy needs.", "bootdrop delete"
	if canImport {
		advice += " Or import the " + slot.Kind + "."
	}
	if slot.Kind == api.Pool {
		command = "bootdrop pool delete"
	}
	return fmt.Sprintf("%s Or free the name: %s %s --cluster %s", advice, command, slot.Name, slot.Cluster)
}

var errInUse = errors.New("it already exists with this payload, and nodes have used it")

// submitNew returns a delivery whose pointer nobody else has.
//
// An apply that was cut off can leave the name taken: waiting with this same payload, or expired, or cancelled. Such a
// delivery is deleted, and is never taken over. It could also belong to the resource that this one replaces, and
// destroying that resource would then erase the payload behind the new pointer.
func (c *connection) submitNew(ctx context.Context, slot api.Slot, submission api.Submission, diagnostics *diag.Diagnostics) (api.Delivery, error) {
	held, created, err := c.client.Submit(ctx, slot, submission)
	if api.Code(err) == "delivery_ended" {
		if ended, _ := c.client.Ended(ctx, slot); ended.State == "expired" || ended.State == "cancelled" {
			held, err = ended, nil
		}
	}
	if created || err != nil {
		return held, err
	}
	if held.IsUsed() {
		// More nodes may be launched with this pool's pointer.
		return held, errInUse
	}
	if err := c.client.Delete(ctx, slot, held.ID); err != nil {
		return held, err
	}
	if held.IsWaiting() {
		diagnostics.AddWarning("An earlier delivery was cancelled",
			"The "+slot.String()+" already existed with this payload, as after an apply that was cut off. Only the new pointer works.")
	}
	delivery, _, err := c.client.Submit(ctx, slot, submission)
	return delivery, err
}

// cleanUp deletes a generated name after a submission that may have been stored. No later run would know that name.
func (c *connection) cleanUp(ctx context.Context, slot api.Slot, cause error, diagnostics *diag.Diagnostics) {
	var answer *api.Error
	if errors.As(cause, new(api.NotSent)) || errors.As(cause, &answer) && answer.Status < 500 {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpWait)
	defer cancel()
	if c.client.Delete(ctx, slot, "") != nil {
		diagnostics.AddWarning("The payload of "+slot.String()+" may be stored",
			"It is not in the state. Look for it with `bootdrop list -A`, and delete it if it is there.")
	}
}
