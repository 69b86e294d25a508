import { SecretManagerServiceClient } from '@google-cloud/secret-manager';
import { Storage } from '@google-cloud/storage';
import * as grpc from '@grpc/grpc-js';
import type { ProviderOptions } from '../../model/backend.js';
import { BackendError } from '../../model/errors.js';
import { isLoopback } from '../../model/loopback.js';
import { cached } from '../kit/cache.js';
import { withTimeout } from '../kit/calls.js';
import { CALL_TIMEOUT_MS } from '../kit/errors.js';
import { type Called, fromGrpc, fromHttp, GOOGLE } from './calls.js';

export const STORAGE_ORIGIN = 'https://storage.googleapis.com';
const RESOURCE_MANAGER_ORIGIN = 'https://cloudresourcemanager.googleapis.com';

interface GrpcOptions {
  timeout: number;
  retry: null;
  autoPaginate: false;
  otherArgs: { headers: Record<string, string> };
}

/**
 * Limits a whole call. The HTTP clients' own timeout covers only the start of an answer, and not a token request or a
 * stalled body.
 */
const timeLimited = <T>(work: Promise<T>): Promise<T> =>
  withTimeout(work, CALL_TIMEOUT_MS, () => Object.assign(new Error('timed out'), { code: 'ETIMEDOUT' }));

/** The SDKs' clients for one project, using Application Default Credentials. Each call is tried once. */
export class Session {
  readonly storage: Storage;
  readonly #secrets = new Map<string, SecretManagerServiceClient>();

  constructor(
    readonly project: string,
    private readonly variables: ProviderOptions['variables'],
  ) {
    this.storage = new Storage({
      projectId: project,
      apiEndpoint: this.#origin('STORAGE', STORAGE_ORIGIN).origin,
      useAuthWithCustomEndpoint: true,
      timeout: CALL_TIMEOUT_MS,
      // A retry inside the SDK would hide a write that went unanswered.
      retryOptions: { autoRetry: false },
    });
  }

  /**
   * Returns an API's endpoint. gcloud's variables can override it, because the SDKs have no variable for an endpoint
   * that needs credentials.
   */
  #origin(api: string, standard: string): URL {
    const variable = `CLOUDSDK_API_ENDPOINT_OVERRIDES_${api}`;
    const text = this.variables[variable] || standard;
    const url = URL.canParse(text) ? new URL(text) : undefined;
    if (url?.protocol === 'https:' || (url?.protocol === 'http:' && isLoopback(url.hostname))) return url;
    throw new BackendError('backend_rejected', `${variable} must be an https URL, or an http one on loopback.`);
  }

  /**
   * Returns the authorization headers. This is a separate step before each call, so that a failure here is never
   * mistaken for a request that got no answer.
   */
  async #credentials({ action, target }: Called): Promise<Record<string, string>> {
    try {
      return await timeLimited(this.storage.authClient.getRequestHeaders());
    } catch (error) {
      const { code, status = 0 } = error as { code?: unknown; status?: number };
      const isTransient =
        status === 429 || status >= 500 || /^E(?:CONN|TIMEDOUT|AI_AGAIN|NOTFOUND|\w+UNREACH)/.test(String(code));
      const failed = `${action} on ${target} failed: the service got no token.`;
      if (isTransient) throw new BackendError('backend_unavailable', `${failed} The issuer is unavailable. Try again.`);
      throw new BackendError('backend_credentials', `${failed} ${GOOGLE.credentials}`);
    }
  }

  /** Returns the service's own service account, or `undefined` if its credentials do not name one. */
  async identity(): Promise<string | undefined> {
    const found = await timeLimited(this.storage.authClient.getCredentials()).catch(() => undefined);
    return found?.client_email;
  }

  /** Makes one call to an HTTP API, with a time limit. */
  async #http<T>(call: Called, send: () => Promise<T>): Promise<T> {
    await this.#credentials(call);
    try {
      return await timeLimited(send());
    } catch (error) {
      throw fromHttp(error, call);
    }
  }

  /** Makes one call to Cloud Storage. `permission` is, for example, `objects.get`. Errors name only the bucket. */
  onBucket<T>(bucket: string, permission: string, send: () => Promise<T>): Promise<T> {
    return this.#http({ action: `storage.${permission}`, target: `the bucket ${bucket}` }, send);
  }

  /**
   * Calls a method of the project in Resource Manager. It uses plain HTTP, because three requests do not justify
   * another SDK.
   */
  async resourceManager<T>(method: 'get' | 'getIamPolicy' | 'setIamPolicy', data?: object): Promise<T> {
    const { origin } = this.#origin('CLOUDRESOURCEMANAGER', RESOURCE_MANAGER_ORIGIN);
    const url = `${origin}/v3/projects/${this.project}${data ? `:${method}` : ''}`;
    const call = { action: `resourcemanager.projects.${method}`, target: `the project ${this.project}` };
    const request = { url, method: data ? 'POST' : 'GET', data, retry: false, timeout: CALL_TIMEOUT_MS } as const;
    return (await this.#http(call, () => this.storage.authClient.request<T>(request))).data;
  }

  #secretsClient(standard: string): SecretManagerServiceClient {
    const { origin, protocol, hostname, port } = this.#origin('SECRETMANAGER', standard);
    const secure = protocol === 'https:';
    const create = (): SecretManagerServiceClient =>
      new SecretManagerServiceClient({
        apiEndpoint: hostname,
        port: Number(port || (secure ? 443 : 80)),
        projectId: this.project,
        // With these two options, the SDK does not look for credentials itself. If it looked and found none, it would
        // cause an unhandled rejection.
        universeDomain: 'googleapis.com',
        sslCreds: secure ? grpc.credentials.createSsl() : grpc.credentials.createInsecure(),
        grpc,
        'grpc.enable_retries': 0,
        'grpc.max_reconnect_backoff_ms': CALL_TIMEOUT_MS,
      });
    return cached(this.#secrets, origin, create);
  }

  /** Makes one call to Secret Manager at an origin, with a time limit. */
  async secrets<T>(
    origin: string,
    call: Called,
    send: (client: SecretManagerServiceClient, options: GrpcOptions) => Promise<T>,
  ): Promise<T> {
    const client = this.#secretsClient(origin);
    const headers = { ...(await this.#credentials(call)) };
    try {
      return await send(client, { timeout: CALL_TIMEOUT_MS, retry: null, autoPaginate: false, otherArgs: { headers } });
    } catch (error) {
      throw fromGrpc(error, call);
    }
  }
}
