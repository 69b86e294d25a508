import { IAM } from '@aws-sdk/client-iam';
import { S3 } from '@aws-sdk/client-s3';
import { SecretsManager } from '@aws-sdk/client-secrets-manager';
import { SSM } from '@aws-sdk/client-ssm';
import { STS, type STSClientConfig } from '@aws-sdk/client-sts';
import { BackendError } from '../../model/errors.js';
import type { AwsRoute, AwsService } from '../../model/providers/aws.js';
import { call, wroteNothing } from './calls.js';
import type { Network } from './network.js';

export interface Caller {
  arn: string;
  partition: string;
  account: string;
}

export type Credentials = Awaited<ReturnType<STS['config']['credentials']>>;

/** What every client takes. */
type ClientConfig = { endpoint?: string } & Pick<
  STSClientConfig,
  'region' | 'maxAttempts' | 'requestHandler' | 'credentials' | 'useFipsEndpoint' | 'useDualstackEndpoint'
>;

/** The longest that STS gives a role which is assumed from another role. */
const ASSUME_SECONDS = 3600;

/** The SDK's default checksums break some S3-compatible stores; the node checks the envelope itself. */
export const CHECKSUMS = {
  requestChecksumCalculation: 'WHEN_REQUIRED',
  responseChecksumValidation: 'WHEN_REQUIRED',
} as const;

async function assume(sts: STS, { arn, externalId }: NonNullable<AwsRoute['assumeRole']>): Promise<Credentials> {
  const input = { RoleArn: arn, ExternalId: externalId, RoleSessionName: 'bootdrop', DurationSeconds: ASSUME_SECONDS };
  const { Credentials: given } = await call('sts:AssumeRole', arn, (options) => sts.assumeRole(input, options)).catch(
    (error: BackendError) => {
      if (error.code !== 'backend_denied') return wroteNothing(error);
      const more = "That role must trust the service's too, with the cluster's aws.assumeRole.externalId.";
      throw new BackendError(error.code, `${error.message} ${more}`);
    },
  );
  return {
    accessKeyId: given?.AccessKeyId ?? '',
    secretAccessKey: given?.SecretAccessKey ?? '',
    sessionToken: given?.SessionToken,
    expiration: given?.Expiration,
  };
}

/** The SDK's clients for one route to an account, on one set of credentials. */
export class Session {
  readonly region: string;
  readonly sts: STS;
  readonly iam: IAM;
  readonly s3: S3;
  readonly secrets: SecretsManager;
  readonly ssm: SSM;
  #caller?: { accessKeyId: string; found: Promise<Caller> };

  constructor({ region, assumeRole, endpoints = {}, fips, dualStack }: AwsRoute, requestHandler: Network) {
    this.region = region;
    const clients: Partial<Record<AwsService, { config: Pick<STS['config'], 'serviceConfiguredEndpoint'> }>> = {};
    const hasOwnEndpoint = async (service: AwsService): Promise<boolean> =>
      Boolean(endpoints[service] ?? (await clients[service]?.config.serviceConfiguredEndpoint?.()));
    const config = (service: AwsService, credentials?: ClientConfig['credentials']): ClientConfig => {
      // The SDK refuses either variant together with an endpoint, which is the more specific of the two.
      const variant = (wanted?: boolean): undefined | (() => Promise<boolean>) =>
        wanted === undefined ? undefined : async () => wanted && !(await hasOwnEndpoint(service));
      const [useFipsEndpoint, useDualstackEndpoint] = [variant(fips), variant(dualStack)];
      // One try a call: a retry inside the SDK would hide a write that went unanswered.
      const common = { region, maxAttempts: 1, requestHandler, credentials };
      return { ...common, endpoint: endpoints[service], useFipsEndpoint, useDualstackEndpoint };
    };
    const own = new STS(config('sts'));
    this.sts = assumeRole ? new STS(config('sts', () => assume(own, assumeRole))) : own;
    const { credentials } = this.sts.config;
    this.iam = new IAM(config('iam', credentials));
    this.secrets = new SecretsManager(config('secretsmanager', credentials));
    this.ssm = new SSM(config('ssm', credentials));
    // An endpoint of the user's own seldom has a host name for each bucket. The SDK takes a function for any endpoint
    // parameter, though this one's type does not say so.
    const forcePathStyle = (() => hasOwnEndpoint('s3')) as unknown as boolean;
    this.s3 = new S3({ ...config('s3', credentials), ...CHECKSUMS, forcePathStyle });
    Object.assign(clients, { sts: own, iam: this.iam, secretsmanager: this.secrets, ssm: this.ssm, s3: this.s3 });
  }

  /** Who the credentials are. STS is asked once for each access key. */
  async caller(): Promise<Caller> {
    const { accessKeyId } = await call('sts:GetCallerIdentity', this.region, () => this.sts.config.credentials());
    if (this.#caller?.accessKeyId !== accessKeyId) {
      const found = call('sts:GetCallerIdentity', this.region, (options) =>
        this.sts.getCallerIdentity({}, options),
      ).then(
        ({ Arn: arn = '', Account: account = '' }) => ({ arn, account, partition: arn.split(':')[1] ?? 'aws' }),
        (error: unknown) => {
          this.#caller = undefined;
          return wroteNothing(error);
        },
      );
      this.#caller = { accessKeyId, found };
    }
    return this.#caller.found;
  }

  /** For services with no owner check of their own. A forced delete in the wrong account would succeed, and erase nothing. */
  async requireAccount(account: string): Promise<void> {
    const caller = await this.caller();
    if (caller.account === account) return;
    throw new BackendError(
      'backend_denied',
      `The service's credentials are for AWS account ${caller.account}, but this is stored in ${account}. Give it credentials for ${account}.`,
    );
  }
}
