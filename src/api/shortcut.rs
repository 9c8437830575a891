//! A way around actix's router for the commonest request, a plain read of one product. A hit in
//! memory does so little else that routing it is a noticeable part of its cost.

use actix_web::dev::{Service, ServiceRequest, ServiceResponse};
use actix_web::http::Method;
use actix_web::{Error, FromRequest, HttpRequest, HttpResponse};
use futures_util::future::Either;

use super::auth::Viewer;
use super::products;
use crate::value::Id;

/// The route that such a request would have taken.
pub const ROUTE: &str = "/v1/products/{id}";

/// The product that a plain read names. Escapes and queries are left to the router.
pub fn product(request: &HttpRequest) -> Option<&str> {
    let id = request.uri().path_and_query()?.as_str().strip_prefix("/v1/products/")?;
    let is_plain = !id.is_empty() && !id.bytes().any(|byte| b"/%?".contains(&byte));
    (is_plain && request.method() == Method::GET).then_some(id)
}

pub fn request<S: Service<ServiceRequest, Response = ServiceResponse, Error = Error>>(
    request: ServiceRequest,
    router: &S,
) -> impl Future<Output = Result<ServiceResponse, Error>> + use<S> {
    let Some(Ok(id)) = product(request.request()).map(Id::parse) else {
        return Either::Right(router.call(request));
    };
    let (request, _) = request.into_parts();
    Either::Left(async move {
        let read = async {
            Viewer::extract(&request).await?;
            products::read(&request, &id).await
        };
        let response = read.await.unwrap_or_else(HttpResponse::from_error);
        Ok(ServiceResponse::new(request, response))
    })
}
