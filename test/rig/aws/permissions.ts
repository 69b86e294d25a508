/** The permissions that AWS's service authorization reference asks for a call. */

const S3_ACTIONS = {
  ListObjectVersions: 'ListBucketVersions',
  ListObjectsV2: 'ListBucket',
  PutPublicAccessBlock: 'PutBucketPublicAccessBlock',
  GetPublicAccessBlock: 'GetBucketPublicAccessBlock',
  PutBucketEncryption: 'PutEncryptionConfiguration',
  GetBucketLifecycleConfiguration: 'GetLifecycleConfiguration',
  PutBucketLifecycleConfiguration: 'PutLifecycleConfiguration',
  DeleteBucketLifecycleConfiguration: 'PutLifecycleConfiguration',
};

/** Each is an `action` and a `resource`, with `context` where a condition could look at it. */
export function permissionsFor({ service, action, input = {}, bucket, key, url, headers, region, principal }) {
  const { partition, account } = principal;
  const on = (resource, ...actions) =>
    actions.flatMap((name) => (name ? { action: `${service}:${name}`, resource } : []));
  const withKey = (resource, ...actions) =>
    (resource ? actions : []).map((name) => ({
      action: `kms:${name}`,
      resource,
      context: { 'kms:ViaService': `${service}.${region}.amazonaws.com` },
    }));
  const own = `arn:${partition}:${service}:${service === 'iam' ? '' : region}:${account}`;
  if (service === 's3') {
    const name = url.searchParams.has('versionId') ? `${action}Version` : (S3_ACTIONS[action] ?? action);
    return [
      ...on(`arn:${partition}:s3:::${bucket}${key && `/${key}`}`, name, headers['x-amz-tagging'] && 'PutObjectTagging'),
      ...withKey(headers['x-amz-server-side-encryption-aws-kms-key-id'], 'GenerateDataKey'),
    ];
  }
  if (service === 'secretsmanager') {
    const name = input.Name ?? input.SecretId;
    return [
      ...on(name ? `${own}:secret:${name}-AbCdEf` : '*', action, input.Tags && 'TagResource'),
      ...withKey(input.KmsKeyId, 'GenerateDataKey', 'Decrypt'),
    ];
  }
  if (service === 'ssm') {
    if (input.Names) return input.Names.flatMap((one) => on(`${own}:parameter${one}`, action));
    const name = input.Name ?? input.ResourceId;
    return [
      ...on(name ? `${own}:parameter${name}` : '*', action, input.Tags && 'AddTagsToResource'),
      ...withKey(input.KeyId, input.Tier === 'Advanced' ? 'GenerateDataKey' : 'Encrypt'),
    ];
  }
  if (action === 'GetCallerIdentity') return [];
  const named = input.RoleName ? `role/${input.RoleName}` : `instance-profile/${input.InstanceProfileName}`;
  return on(input.RoleArn ?? input.PolicySourceArn ?? `${own}:${named}`, action);
}
