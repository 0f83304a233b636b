//! The credentials whose form names their issuer.
//!
//! A prefix that no word starts with is found anywhere, even glued to other text. A form that has
//! no such prefix is a [shape](super::shaped), and has to fit a whole word exactly.

use std::ops::RangeInclusive;

use crate::detect::values::Kind;
use crate::detect::values::kind::kind;

/// What may follow a prefix.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Alphabet {
    Hex,
    /// Capitals and digits.
    Capitals,
    Alphanumeric,
    /// With `-` and `_`.
    UrlSafe,
    /// Both kinds of base64, in parts with dots between them.
    Dotted,
    /// The same, percent-encoded or as the path of a URL.
    Url,
}

impl Alphabet {
    pub fn has(self, byte: u8) -> bool {
        match self {
            Self::Hex => byte.is_ascii_hexdigit(),
            Self::Capitals => byte.is_ascii_uppercase() || byte.is_ascii_digit(),
            Self::Alphanumeric => byte.is_ascii_alphanumeric(),
            Self::UrlSafe => byte.is_ascii_alphanumeric() || b"-_".contains(&byte),
            Self::Dotted => byte.is_ascii_alphanumeric() || b"-_+/=.~".contains(&byte),
            Self::Url => Self::Dotted.has(byte) || b"%@".contains(&byte),
        }
    }
}

/// One issuer's credential, with each way in which it is written.
pub struct Format {
    pub kind: Kind,
    pub forms: &'static [Form],
    pub shapes: &'static [&'static str],
}

/// One way to write a credential: a prefix, and a body of some alphabet and length.
pub struct Form {
    /// With spaces between them.
    pub prefixes: &'static str,
    pub alphabet: Alphabet,
    /// Of what follows the prefix. Issuers change it, so a telling prefix has a wide range.
    pub length: RangeInclusive<usize>,
}

const LONG: usize = 4096;

macro_rules! formats {
    ($($name:literal, $what:literal: $($prefixes:literal $alphabet:ident $length:expr),* $(=> $($shape:literal),+)?;)*) => {
        pub static FORMATS: &[Format] = &[$(Format {
            kind: kind!(Secret, "secrets", $name, $what),
            forms: &[$(Form {
                prefixes: $prefixes,
                alphabet: Alphabet::$alphabet,
                length: $length,
            }),*],
            shapes: &[$($($shape),+)?],
        }),*];
    };
}

formats! {
    // Clouds and hosting
    "aws_key", "an AWS access key": "AKIA ASIA ABIA ACCA" Capitals 16..=20 => "A3T{U17}";
    "aws_session_token", "an AWS session token":
        "IQoJb3JpZ2lu FwoGZXIvYXdz FQoGZXIvYXdz FQoDYXdz" Dotted 100..=LONG;
    "aws_bedrock_key", "an Amazon Bedrock key":
        "ABSKQmVkcm9ja0FQSUtleS bedrock-api-key-" Dotted 40..=LONG => "ABSK{b100,300}";
    "azure_key", "an Azure key":
        => "{a52}JQQJ99{b26,30}", "{a52}JQQJ9D{b26,30}", "{a52}JQQJ9H{b26,30}";
    "entra_secret", "a Microsoft Entra client secret": => "{t3}{d1}Q~{t31,34}";
    "google_api_key", "a Google API key":
        "AIza" UrlSafe 33..=37, "AQ.Ab8R" UrlSafe 40..=128 => "AQ.{u48,64}";
    "google_oauth_secret", "a Google OAuth client secret": "GOCSPX-" UrlSafe 24..=64;
    "google_oauth_token", "a Google OAuth token": "ya29." Dotted 30..=LONG, "1//0" UrlSafe 40..=255;
    "alibaba_key", "an Alibaba Cloud access key": "LTAI" Alphanumeric 16..=22;
    "tencent_key", "a Tencent Cloud secret id": "AKID" Alphanumeric 32..=32;
    "yandex_key", "a Yandex Cloud key": => "AQVN{u35,38}";
    "cloudflare_token", "a Cloudflare token":
        "cfut_ cfat_ cfk_" Alphanumeric 40..=64 => "v1.0-{x24}-{x146}";
    "digitalocean_token", "a DigitalOcean token": "dop_v1_ doo_v1_ dor_v1_" Hex 60..=68;
    "exoscale_key", "an Exoscale key": => "EXO{a24,30}";
    "upcloud_token", "an UpCloud token": "ucat_" Alphanumeric 24..=32;
    "heroku_key", "a Heroku key": "HRKU-" UrlSafe 32..=128;
    "flyio_token", "a Fly.io token": "fo1_" UrlSafe 40..=64, "fm1r_ fm1a_ fm2_" Dotted 80..=LONG;
    "netlify_token", "a Netlify token": "nfp_" UrlSafe 32..=64;
    "vercel_token", "a Vercel token": "vcp_ vci_ vca_ vcr_ vck_" UrlSafe 50..=64;
    "render_key", "a Render key": "rnd_" Alphanumeric 26..=32;
    "deno_token", "a Deno Deploy token": "ddp_ ddo_ ddw_" Alphanumeric 36..=48;
    "scalingo_token", "a Scalingo token": "tk-us-" UrlSafe 48..=64;
    "openshift_token", "an OpenShift token": "sha256~" UrlSafe 43..=43;
    "tailscale_key", "a Tailscale key": "tskey-" UrlSafe 24..=128;
    "defined_key", "a Defined Networking key": "dnkey-" UrlSafe 70..=90;
    "pulumi_token", "a Pulumi token": "pul-" Hex 40..=40;
    "terraform_token", "a Terraform Cloud token": ".atlasv1." UrlSafe 50..=128;
    "infracost_key", "an Infracost key": => "ico-{a32}";

    // Databases
    "databricks_token", "a Databricks token": "dapi dose" Hex 32..=32;
    "supabase_key", "a Supabase key": "sbp_" UrlSafe 40..=64, "sb_secret_" UrlSafe 22..=64;
    "planetscale_token", "a PlanetScale credential":
        "pscale_tkn_ pscale_pw_ pscale_oauth_" Dotted 30..=80;
    "neon_key", "a Neon key": "napi_" Alphanumeric 48..=128;
    "mongodb_secret", "a MongoDB Atlas secret": "mdb_sa_sk_" UrlSafe 36..=64;
    "cockroach_key", "a CockroachDB Cloud key": "CCDB1_" UrlSafe 60..=80;
    "clickhouse_key", "a ClickHouse Cloud key": => "4b1d{a38}";
    "elastic_key", "an Elastic Cloud key": "essu_" Dotted 60..=255;
    "airtable_token", "an Airtable token": => "pat{a14}.{x64}";

    // Stores of secrets
    "vault_token", "a HashiCorp Vault token": "hvs. hvb. hvr." UrlSafe 24..=LONG => "s.{a24}";
    "doppler_token", "a Doppler token":
        "dp.pt. dp.st. dp.sa. dp.ct. dp.scim. dp.audit." Dotted 40..=128;
    "onepassword_token", "a 1Password token or secret key": "ops_eyJ" Dotted 100..=LONG
        => "A3-{U6}-{U11}-{U5}-{U5}-{U5}", "A3-{U6}-{U6}-{U5}-{U5}-{U5}-{U5}";
    "age_key", "an age private key": "AGE-SECRET-KEY-1 AGE-SECRET-KEY-PQ-1" Capitals 50..=64;

    // Forges, builds and trackers
    "github_token", "a GitHub token":
        "ghp_ gho_ ghu_ ghs_ ghr_" Alphanumeric 30..=255, "github_pat_" UrlSafe 30..=255;
    "gitlab_token", "a GitLab token":
        "glpat- gldt- glrt- glptt- glcbt- glft- glffct- glimt- gloas- glsoat- glagent-" Dotted 20..=255,
        "GR1348941" UrlSafe 20..=64;
    "bitbucket_token", "a Bitbucket token": "ATBB" Alphanumeric 28..=36, "BBDC-" Dotted 32..=64;
    "atlassian_token", "an Atlassian token": "ATATT3 ATCTT3" Dotted 60..=LONG;
    "circleci_token", "a CircleCI token": "CCIPAT_ CCIPRJ_" UrlSafe 40..=128;
    "buildkite_token", "a Buildkite token":
        "bkua_" Alphanumeric 40..=64, "bkaa_ bkaj_ bkar_ bkct_ bkpt_ bkpat_ bkps_" Dotted 40..=LONG;
    "harness_token", "a Harness token": => "pat.{u22}.{a24}.{a20}", "sat.{u22}.{a24}.{a20}";
    "octopus_key", "an Octopus Deploy key": => "API-{U26}";
    "prefect_key", "a Prefect key": "pnu_" Alphanumeric 36..=48;
    "sonar_token", "a SonarQube token": "squ_ sqp_ sqa_" Hex 40..=40, "sqco_" Alphanumeric 50..=64;
    "aikido_token", "an Aikido token": "AIK_CI_ AIK_SECRET_" Alphanumeric 20..=64;
    "sourcegraph_token", "a Sourcegraph token": "sgp_" UrlSafe 40..=64;
    "linear_key", "a Linear key": "lin_api_ lin_oauth_" Alphanumeric 32..=80;
    "clickup_token", "a ClickUp token": => "pk_{d6,10}_{U32}";
    "notion_token", "a Notion token": "ntn_" Alphanumeric 40..=56 => "secret_{a43}";
    "figma_token", "a Figma token": "figd_ figp_ figu_ figo_ figur_ figuh_ figor_ figoh_" UrlSafe 36..=64;
    "postman_key", "a Postman key": "PMAK-" UrlSafe 50..=64, "PMAT-" Alphanumeric 26..=26;
    "readme_key", "a ReadMe key": "rdme_" Alphanumeric 64..=80;

    // Registries
    "npm_token", "an npm token": "npm_" Alphanumeric 32..=48;
    "pypi_token", "a PyPI token": "pypi-AgE" UrlSafe 40..=LONG;
    "crates_token", "a crates.io token": "cio" Alphanumeric 32..=32;
    "rubygems_key", "a RubyGems key": "rubygems_" Hex 48..=48;
    "nuget_key", "a NuGet key": "oy2" Alphanumeric 43..=43;
    "docker_token", "a Docker token":
        "dckr_pat_ dckr_oat_" UrlSafe 24..=64, "SWMTKN-1- SWMKEY-1-" Dotted 40..=128;
    "artifactory_token", "an Artifactory token":
        "AKCp" Alphanumeric 65..=72, "cmVmdGtu" Alphanumeric 52..=60;
    "clojars_token", "a Clojars token": "CLOJARS_" Alphanumeric 60..=60;

    // Models and search
    "anthropic_key", "an Anthropic key": "sk-ant-" UrlSafe 30..=255;
    "openrouter_key", "an OpenRouter key": "sk-or-v1-" Hex 60..=68;
    "openai_key", "a key for OpenAI or a service like it":
        "sk-proj- sk-svcacct- sk-service- sk-admin- sk-None- sk-api-" UrlSafe 30..=255,
        "sk-" Alphanumeric 32..=64;
    "huggingface_token", "a Hugging Face token":
        "hf_ api_org_" Alphanumeric 30..=40, "hf_oauth_" Dotted 30..=LONG;
    "groq_key", "a Groq key": "gsk_" Alphanumeric 44..=60;
    "xai_key", "an xAI key": "xai-" UrlSafe 60..=128;
    "perplexity_key", "a Perplexity key": "pplx-" Alphanumeric 40..=64;
    "replicate_token", "a Replicate token": "r8_" Alphanumeric 35..=40;
    "together_key", "a Together key": "tgp_v1_" UrlSafe 40..=64;
    "cerebras_key", "a Cerebras key": "csk-" Alphanumeric 44..=56;
    "elevenlabs_key", "an ElevenLabs key": => "sk_{x48}";
    "nvidia_key", "an NVIDIA key": "nvapi-" UrlSafe 56..=80;
    "runpod_key", "a Runpod key": "rpa_" Alphanumeric 44..=52;
    "cursor_key", "a Cursor key": => "key_{x64}";
    "devin_key", "a Devin key": "apk_user_" Dotted 100..=255 => "apk_{b80,102}", "cog_{a52}";
    "wandb_key", "a Weights & Biases key": "wandb_v1_" UrlSafe 70..=90;
    "langsmith_key", "a LangSmith key": "lsv2_pt_ lsv2_sk_" UrlSafe 32..=64;
    "langfuse_key", "a Langfuse key": "sk-lf-" UrlSafe 32..=64;
    "llamacloud_key", "a LlamaCloud key": "llx-" Alphanumeric 44..=52;
    "pinecone_key", "a Pinecone key": "pcsk_" UrlSafe 50..=100;
    "jina_key", "a Jina key": "jina_" UrlSafe 60..=64;
    "tavily_key", "a Tavily key": "tvly-" UrlSafe 30..=80;
    "brave_key", "a Brave Search key": => "BSA{u24,40}";
    "apify_token", "an Apify token": "apify_api_" UrlSafe 32..=48;
    "firecrawl_key", "a Firecrawl key": => "fc-{x32}";

    // Chat and mail
    "slack_token", "a Slack token":
        "xoxb- xoxp- xoxa- xoxr- xoxs- xoxo- xoxc- xoxe- xoxe.xoxb- xoxe.xoxp- xapp-" UrlSafe 24..=255,
        "xoxd-" Url 40..=LONG;
    "slack_webhook", "a Slack webhook":
        "hooks.slack.com/services/ hooks.slack.com/workflows/ hooks.slack.com/triggers/" Dotted 32..=128;
    "teams_webhook", "a Teams webhook":
        "webhook.office.com/webhookb2/ outlook.office.com/webhook/" Url 64..=LONG;
    "discord_webhook", "a Discord webhook":
        "discord.com/api/webhooks/ discordapp.com/api/webhooks/" Dotted 60..=128;
    "discord_token", "a Discord bot token":
        => "M{u23,27}.{u6}.{u27,40}", "N{u23,27}.{u6}.{u27,40}", "O{u23,27}.{u6}.{u27,40}";
    "telegram_token", "a Telegram bot token": ":AA" UrlSafe 32..=34;
    "facebook_token", "a Facebook token": => "EAA{a90,1024}", "{d15,16}|{u27,40}";
    "twilio_key", "a Twilio key": "SK" Hex 32..=32;
    "sendgrid_key", "a SendGrid key": "SG." Dotted 60..=72;
    "mailgun_key", "a Mailgun key": "key-" Hex 32..=32 => "{x32}-{x8}-{x8}";
    "mailchimp_key", "a Mailchimp key": => "{x32}-us{d1,2}";
    "mailersend_token", "a MailerSend token": "mlsn." Alphanumeric 30..=100;
    "resend_key", "a Resend key": => "re_{a8}_{a24}";
    "brevo_key", "a Brevo key": "xkeysib- xsmtpsib-" UrlSafe 64..=96;

    // Customers, payments and shops
    "salesforce_token", "a Salesforce token":
        "5Aep861" Dotted 60..=255 => "00D{a12,15}!{t60,255}";
    "hubspot_token", "a HubSpot token": "pat-na1- pat-na2- pat-na3- pat-eu1- pat-ap1-" UrlSafe 36..=36;
    "stripe_key", "a Stripe key":
        "sk_live_ rk_live_ sk_test_ rk_test_ sk_prod_ rk_prod_" Alphanumeric 20..=255,
        "whsec_" Dotted 30..=80;
    "square_token", "a Square token": "sq0atp- sq0csp-" UrlSafe 22..=64 => "EAAA{u60}";
    "paddle_key", "a Paddle key": "pdl_live_apikey_" UrlSafe 50..=64;
    "flutterwave_key", "a Flutterwave key": "FLWSECK- FLWSECK_TEST-" UrlSafe 32..=64;
    "plaid_token", "a Plaid token": "access-production-" UrlSafe 36..=36;
    "shopify_token", "a Shopify token": "shpat_ shpca_ shppa_ shpss_" Hex 32..=32;
    "shippo_token", "a Shippo token": "shippo_live_ shippo_test_" Hex 40..=40;
    "easypost_key", "an EasyPost key": "EZAK EZTK" Alphanumeric 54..=54;
    "duffel_token", "a Duffel token": "duffel_live_ duffel_test_" UrlSafe 40..=48;

    // Content and maps
    "adobe_secret", "an Adobe client secret": "p8e-" UrlSafe 32..=32;
    "canva_secret", "a Canva client secret": => "cnvca{u51}";
    "contentful_token", "a Contentful token": "CFPAT-" UrlSafe 40..=64;
    "dropbox_token", "a Dropbox token": => "sl.{u130,2048}", "sl.u.{u130,2048}";
    "frameio_token", "a Frame.io token": "fio-u-" UrlSafe 60..=70;
    "typeform_token", "a Typeform token": "tfp_" UrlSafe 50..=64;
    "mapbox_token", "a secret Mapbox token": "sk.eyJ1Ijoi" Dotted 40..=LONG;
    "maxmind_key", "a MaxMind key": => "{a6}_{a29}_mmk";

    // Monitoring
    "sentry_token", "a Sentry token": "sntrys_" Dotted 60..=LONG, "sntryu_" Hex 64..=64;
    "grafana_token", "a Grafana token":
        "glsa_" UrlSafe 36..=48, "glc_" Dotted 32..=LONG, "eyJrIjoi" Dotted 60..=LONG;
    "newrelic_key", "a New Relic key":
        "NRAK-" Alphanumeric 27..=27, "NRII- NRIQ- NRAA-" UrlSafe 25..=40 => "{a36}NRAL";
    "dynatrace_token", "a Dynatrace token": "dt0c01. dt0s01. dt0s02. dt0s16." Dotted 72..=100;
    "posthog_key", "a PostHog key": "phx_" UrlSafe 40..=64;
}
