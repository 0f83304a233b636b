//! Finds a request's targets before the rules run, since exceptions and evidence need them.

use super::{Inspector, arguments};
use crate::mcp::{Body, Method};
use crate::model::{Answer, CallTarget, CallTargets, Lookup, Question};
use crate::policy::{EvidenceLevel, Exception, Trigger};

impl Inspector<'_> {
    /// `None` if the message can have none of its own, or nothing needs them. The error is what
    /// the driver has to be asked first.
    pub fn find_targets(self, body: Body<'_>) -> Result<Option<CallTargets>, Vec<Question>> {
        let Body::Request {
            method:
                method @ (Method::CallTool
                | Method::GetPrompt
                | Method::ReadResource
                | Method::ReadDirectory
                | Method::GetSkill
                | Method::Subscribe),
            params: Some(params),
        } = body
        else {
            return Ok(None);
        };
        if self.evidence == EvidenceLevel::Off
            && !self.exceptions.iter().any(Exception::has_targets)
        {
            return Ok(None);
        }
        let mut targets = arguments::targets_of(method, params, self.hints);
        let with_targets = Inspector {
            targets: &targets,
            ..self
        };
        let case = with_targets.circumstances(Trigger::default());
        if (self.exceptions.iter()).any(|exception| exception.rests_on_paths(case)) {
            self.follow_links(&mut targets)?;
        }
        Ok(Some(targets))
    }

    /// A link in an excepted folder must not take the exception to the file that it leads to.
    fn follow_links(self, targets: &mut CallTargets) -> Result<(), Vec<Question>> {
        let mut questions = Vec::new();
        for target in &targets.list {
            let CallTarget::Path(path) = target else {
                continue;
            };
            let question = Question::RealPath(path.clone());
            match self.answers.lookup(&question) {
                Lookup::Answered(Answer::Path(real)) => targets.real_paths.push(real.clone()),
                Lookup::Answered(_) => targets.is_open_ended = true,
                Lookup::Unasked => questions.push(question),
                Lookup::Offline => {}
            }
        }
        questions.is_empty().then_some(()).ok_or(questions)
    }
}
