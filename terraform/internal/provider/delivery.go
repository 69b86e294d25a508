package provider

// This file has what machines and pools share.

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/planmodifier"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/stringdefault"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/stringplanmodifier"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"terraform.local/bootdrop/bootdrop/internal/api"
)

const (
	maxNameLength = 253
	// suffixLength random characters follow name_prefix. They hold 50 bits.
	suffixLength = 10
)

type deliveryModel struct {
	ID              types.String `tfsdk:"id"`
	Cluster         types.String `tfsdk:"cluster"`
	Name            types.String `tfsdk:"name"`
	NamePrefix      types.String `tfsdk:"name_prefix"`
	Payload         types.String `tfsdk:"payload_wo"`
	PayloadBase64   types.String `tfsdk:"payload_base64_wo"`
	PayloadVersion  types.Int64  `tfsdk:"payload_wo_version"`
	Role            types.String `tfsdk:"role"`
	Format          types.String `tfsdk:"format"`
	Backend         types.String `tfsdk:"backend"`
	SuccessFile     types.String `tfsdk:"success_file"`
	Access          types.String `tfsdk:"access"`
	UserData        types.String `tfsdk:"user_data"`
	UserDataBase64  types.String `tfsdk:"user_data_base64"`
	KernelArguments types.String `tfsdk:"kernel_arguments"`
}

// keep plans the value that the state has, so that an update does not make the value unknown.
var keep = []planmodifier.String{stringplanmodifier.UseStateForUnknown()}

var nameForm = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]*$`)

// validName catches the usual mistakes during the plan. The service has the exact rule.
func validName(maxLength int) []validator.String {
	return []validator.String{
		stringvalidator.LengthAtMost(maxLength),
		stringvalidator.RegexMatches(nameForm, `must have only lower-case letters, digits, "-" and ".", and start with a letter or a digit`),
	}
}

// deliveryAttributes returns the shared attributes. Each resource's ModifyPlan says which changes replace it.
func deliveryAttributes(onNewVersion string) map[string]schema.Attribute {
	pointer := func(description string) schema.Attribute {
		return schema.StringAttribute{Computed: true, Sensitive: true, PlanModifiers: keep, Description: description}
	}
	return map[string]schema.Attribute{
		"id": schema.StringAttribute{Computed: true, PlanModifiers: keep, Description: "The delivery's id."},
		"cluster": schema.StringAttribute{
			Optional:    true,
			Computed:    true,
			Default:     stringdefault.StaticString("default"),
			Validators:  validName(maxNameLength),
			Description: "A registered cluster. Default: `default`.",
		},
		"name": schema.StringAttribute{
			Optional:      true,
			Computed:      true,
			PlanModifiers: keep,
			Validators:    append(validName(maxNameLength), stringvalidator.ExactlyOneOf(path.MatchRoot("name_prefix"))),
			Description:   "The name in the cluster. Set this or `name_prefix`.",
		},
		"name_prefix": schema.StringAttribute{
			Optional:    true,
			Validators:  validName(maxNameLength - suffixLength),
			Description: "The name is this prefix and 10 random characters. Use it with `create_before_destroy`.",
		},
		"payload_wo": schema.StringAttribute{
			Optional:    true,
			Sensitive:   true,
			WriteOnly:   true,
			Validators:  []validator.String{stringvalidator.ExactlyOneOf(path.MatchRoot("payload_base64_wo"))},
			Description: "The payload. A change here alone plans nothing: change `payload_wo_version` too. Set this or `payload_base64_wo`.",
		},
		"payload_base64_wo": schema.StringAttribute{
			Optional:    true,
			Sensitive:   true,
			WriteOnly:   true,
			Description: "The payload in base64, for one that is gzipped or must keep its exact bytes.",
		},
		"payload_wo_version": schema.Int64Attribute{
			Optional:    true,
			Description: "Change this number when the payload changes. " + onNewVersion,
		},
		"role": schema.StringAttribute{
			Optional:    true,
			Computed:    true,
			Default:     stringdefault.StaticString("node"),
			Description: "One of the cluster's roles. Default: `node`.",
		},
		"format": schema.StringAttribute{
			Optional:      true,
			Computed:      true,
			PlanModifiers: keep,
			Description:   "The payload's format, such as `cloud-init` or `ignition`. Default: detected.",
		},
		"backend": schema.StringAttribute{
			Optional:      true,
			Computed:      true,
			PlanModifiers: keep,
			Description:   "Where the payload waits, such as `aws-ssm`. Default: the service's choice for the format.",
		},
		"success_file": schema.StringAttribute{
			Optional:    true,
			Description: "A file that must exist for a node to report `bootstrapped`.",
		},
		"access": schema.StringAttribute{
			Computed:      true,
			PlanModifiers: keep,
			Description:   "`identity` if a fetch needs the node's cloud identity. `bearer` if the pointer alone is enough.",
		},
		"user_data":        pointer("The pointer. Use it as the user-data."),
		"user_data_base64": pointer("The pointer in base64."),
		"kernel_arguments": pointer("Only on the backend `local`: the arguments for a network boot."),
	}
}

func (m deliveryModel) slot(kind string) api.Slot {
	return api.Slot{Kind: kind, Cluster: m.Cluster.ValueString(), Name: m.Name.ValueString()}
}

// submission must be called on the configuration. The plan has no payload, and has options that the service chose.
func (m deliveryModel) submission() api.Submission {
	encoded := m.PayloadBase64.ValueString()
	if m.PayloadBase64.IsNull() {
		encoded = base64.StdEncoding.EncodeToString([]byte(m.Payload.ValueString()))
	}
	return api.Submission{
		Base64:      encoded,
		Role:        m.Role.ValueStringPointer(),
		Format:      m.Format.ValueStringPointer(),
		Backend:     m.Backend.ValueStringPointer(),
		SuccessFile: m.SuccessFile.ValueStringPointer(),
	}
}

// format returns the service's name for the format. It also accepts cloud-config for cloud-init.
func (m deliveryModel) format() types.String {
	if m.Format.IsUnknown() {
		return m.Format
	}
	return types.StringValue(strings.Replace(strings.ToLower(strings.TrimSpace(m.Format.ValueString())), "cloud-config", "cloud-init", 1))
}

// take copies a delivery and its pointer into the model. Without a pointer, those attributes become null.
func (m *deliveryModel) take(delivery api.Delivery) {
	m.ID, m.Role = types.StringValue(delivery.ID), types.StringValue(delivery.Role)
	m.Backend, m.Access = types.StringValue(delivery.Backend), types.StringValue(delivery.Access)
	if m.format().ValueString() != delivery.Format {
		m.Format = types.StringValue(delivery.Format)
	}
	m.UserData, m.UserDataBase64 = types.StringNull(), types.StringNull()
	if delivery.UserData != nil {
		m.UserData = types.StringValue(string(delivery.UserData))
		m.UserDataBase64 = types.StringValue(base64.StdEncoding.EncodeToString(delivery.UserData))
	}
	m.KernelArguments = types.StringPointerValue(delivery.KernelArguments)
}

// changed returns the paths of the attributes that are true in differs.
func changed(differs map[string]bool) (paths path.Paths) {
	for attribute, isDifferent := range differs {
		if isDifferent {
			paths.Append(path.Root(attribute))
		}
	}
	return paths
}

// renamed returns the attributes that give the plan another name than the state has. An import has no name_prefix, so
// adding a prefix that fits the name is no change.
func (m deliveryModel) renamed(state deliveryModel) path.Paths {
	prefix := m.NamePrefix
	fits := state.NamePrefix.IsNull() && !prefix.IsUnknown() && strings.HasPrefix(state.Name.ValueString(), prefix.ValueString())
	return changed(map[string]bool{
		"cluster":     !m.Cluster.Equal(state.Cluster),
		"name":        !m.Name.Equal(state.Name),
		"name_prefix": !prefix.IsNull() && !prefix.Equal(state.NamePrefix) && !fits,
	})
}

func warnAbout(diagnostics *diag.Diagnostics, slot api.Slot, delivery api.Delivery) {
	passOn(diagnostics, slot.String(), delivery.Warnings)
	if delivery.Access == "bearer" {
		diagnostics.AddWarning("The pointer is a credential", fmt.Sprintf(
			"The access of %s is bearer. Until its payload is erased, anyone who can read user_data in the state or in a saved plan can fetch that payload.", slot))
	}
}

// find returns the waiting delivery that an import's id names, with its pointer.
func (c *connection) find(ctx context.Context, kind, id string, resp *resource.ImportStateResponse) (model deliveryModel, delivery api.Delivery) {
	cluster, name, hasCluster := strings.Cut(id, "/")
	if !hasCluster {
		cluster, name = "default", id
	}
	model.Cluster, model.Name = types.StringValue(cluster), types.StringValue(name)
	slot := model.slot(kind)
	var err error
	if !nameForm.MatchString(cluster) || !nameForm.MatchString(name) {
		err = errors.New("the id must be CLUSTER/NAME")
	}
	if err == nil {
		delivery, err = c.client.Latest(ctx, slot)
	}
	if err == nil && !delivery.IsWaiting() {
		err = fmt.Errorf("its state is %s, so the service no longer has its pointer", delivery.State)
	}
	if err == nil {
		delivery.UserData, err = c.client.Pointer(ctx, slot, delivery.ID)
	}
	if !failed(&resp.Diagnostics, "import "+slot.String(), err) {
		model.take(delivery)
	}
	return model, delivery
}
