/** Keeps the SDKs off metadata addresses, and away from the settings of whoever runs the tests. */
for (const name of Object.keys(process.env))
  if (/^(?:AWS_|AZURE_|IDENTITY_|IMDS_|MSI_|GOOGLE_|GCLOUD_|BOOTDROP_(?!TEST_))/.test(name)) delete process.env[name];
Object.assign(process.env, {
  AWS_EC2_METADATA_DISABLED: 'true',
  AZURE_TOKEN_CREDENTIALS: 'EnvironmentCredential',
  METADATA_SERVER_DETECTION: 'none',
  AWS_CONFIG_FILE: '/nonexistent',
  AWS_SHARED_CREDENTIALS_FILE: '/nonexistent',
  BOOTDROP_ADDRESS_SERVICE: 'http://127.0.0.1:9',
  AWS_ENDPOINT_URL: 'http://127.0.0.1:9',
  AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED: 'true',
});
