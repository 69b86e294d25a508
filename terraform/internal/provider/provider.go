// Package provider has the provider's resources. docs/reference/terraform-provider.md is generated from their schemas.
package provider

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/provider"
	"github.com/hashicorp/terraform-plugin-framework/provider/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"terraform.local/bootdrop/bootdrop/internal/api"
)

const defaultURL = "http://127.0.0.1:8470"

type bootdrop struct{ version string }

type providerModel struct {
	URL       types.String `tfsdk:"url"`
	Token     types.String `tfsdk:"token"`
	TokenFile types.String `tfsdk:"token_file"`
	CAFile    types.String `tfsdk:"ca_file"`
}

// New returns the function that creates the provider.
func New(version string) func() provider.Provider {
	return func() provider.Provider { return &bootdrop{version} }
}

func (p *bootdrop) Metadata(_ context.Context, _ provider.MetadataRequest, resp *provider.MetadataResponse) {
	resp.TypeName, resp.Version = "bootdrop", p.version
}

func (*bootdrop) Schema(_ context.Context, _ provider.SchemaRequest, resp *provider.SchemaResponse) {
	resp.Schema = schema.Schema{
		Description: "Where the service is, and how to authenticate. An argument wins over its environment variable.",
		Attributes: map[string]schema.Attribute{
			"url": schema.StringAttribute{
				Optional:    true,
				Description: "The service's URL. Default: `BOOTDROP_URL`, or else `" + defaultURL + "`.",
			},
			"token": schema.StringAttribute{
				Optional:    true,
				Sensitive:   true,
				Description: "A token, or a JWT from a listed issuer. Default: `BOOTDROP_TOKEN`. A saved plan holds this value, unless it comes from an ephemeral variable.",
			},
			"token_file": schema.StringAttribute{
				Optional:    true,
				Description: "A file that holds the token. It is read for every request, and wins over `token`. Default: `BOOTDROP_TOKEN_FILE`.",
			},
			"ca_file": schema.StringAttribute{
				Optional:    true,
				Description: "A file of PEM certificates to trust in addition to the system's. Default: `BOOTDROP_CA_FILE`.",
			},
		},
	}
}

func (p *bootdrop) Configure(ctx context.Context, req provider.ConfigureRequest, resp *provider.ConfigureResponse) {
	if !req.Config.Raw.IsFullyKnown() {
		// A plan that only creates things needs no service. The provider is configured again for the apply.
		resp.ResourceData = &connection{client: api.Unusable(errors.New("the provider's arguments are not known until another resource is applied: apply that one first, with -target"))}
		return
	}
	var config providerModel
	if resp.Diagnostics.Append(req.Config.Get(ctx, &config)...); resp.Diagnostics.HasError() {
		return
	}
	options := api.Options{
		URL:       cmp.Or(config.URL.ValueString(), os.Getenv("BOOTDROP_URL"), defaultURL),
		Token:     config.Token.ValueString(),
		TokenFile: config.TokenFile.ValueString(),
		CAFile:    cmp.Or(config.CAFile.ValueString(), os.Getenv("BOOTDROP_CA_FILE")),
		UserAgent: "terraform-provider-bootdrop/" + p.version,
	}
	if options.Token == "" && options.TokenFile == "" {
		options.Token, options.TokenFile = os.Getenv("BOOTDROP_TOKEN"), os.Getenv("BOOTDROP_TOKEN_FILE")
	}
	client, err := api.New(options)
	if !failed(&resp.Diagnostics, "configure the provider", err) {
		resp.ResourceData = &connection{client: client}
	}
}

func (*bootdrop) Resources(context.Context) []func() resource.Resource {
	return []func() resource.Resource{
		func() resource.Resource { return &machineResource{} },
		func() resource.Resource { return &poolResource{} },
		func() resource.Resource { return &clusterResource{} },
	}
}

func (*bootdrop) DataSources(context.Context) []func() datasource.DataSource { return nil }
