apiVersion: 1
datasources:
  - name: vsensor
    uid: vsensor
    type: yesoreyeram-infinity-datasource
    url: http://vsensor:8000
    isDefault: true
    jsonData:
      auth_method: bearerToken
      allowedHosts: ["http://vsensor:8000"]
    secureJsonData:
      bearerToken: $VSENSOR_READ_TOKEN
